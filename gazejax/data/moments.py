"""Which frames of a video are kept, and which of a stimulus log's rows holds for each."""

import dataclasses
import sys

import numpy as np

from gazejax.data.label_tables import Label
from gazejax.errors import GazeError

# Frames that are closer in time hardly differ, and would be each other's false negatives.
FRAMES_A_SECOND = 3.0
# After a target moves, the eyes need about this long to land on it and to correct their aim.
SETTLING_SECONDS = 0.5
# Rows that are this close in time, and give one target, are a log of its stay.
_LOGGED_WITHIN = 0.25


def sampled(times: np.ndarray, rate: float) -> list[int]:
    """The numbers of the frames to keep, at `rate` a second, of frames with these times."""
    return np.unique(np.floor(times * rate + 0.01), return_index=True)[1].tolist()


@dataclasses.dataclass
class _Stay:
    """A label, from `start` to `end` in seconds. A single frame's has no length."""

    label: Label
    start: float
    end: float

    def continues(self, before: "_Stay") -> bool:
        is_log = self.label.has_target or self.end > self.start
        return (
            is_log
            and _said(self.label) == _said(before.label)
            and self.start - before.end <= _LOGGED_WITHIN
        )


def _said(label: Label) -> dict[str, float]:
    return {
        k: v for k, v in label.values.items() if k.startswith(("target", "pitch", "yaw", "face"))
    }


def _stay(label: Label, times: np.ndarray) -> _Stay:
    def time_of(frame: float) -> float:
        if frame != int(frame) or not 0 <= frame < len(times):
            raise GazeError(
                f"{label.where} names frame {frame:g}; they run from 0 to {len(times) - 1}."
            )
        return times[int(frame)]

    if (span := label.field("span")) is not None:
        start, end = span
    elif (frames := label.field("frames")) is not None:
        start, end = time_of(frames[0]), time_of(min(frames[1], len(times) - 1)) + 1e-3
    else:
        start = end = (
            time_of(label.values["frame"]) if "frame" in label.values else label.values["time"]
        )
    if not 0 <= start <= min(end, times[-1] + 1):
        raise GazeError(
            f"{label.where} runs from {start:g} to {end:g} seconds, and its video from 0 to "
            f"{times[-1]:.1f}. Count from the video's start, and check the unit."
        )
    return _Stay(label, start, end)


def by_frame(
    moments: list[Label], times: np.ndarray, kept: list[int], name: str
) -> dict[int, list[Label]]:
    """Each labelled frame's labels, one a face. A span labels the `kept` frames in it, after the
    eyes have settled, or one more frame if it has none."""
    stays: list[_Stay] = []
    usable = [_stay(label, times) for label in moments if not label.problem]
    for stay in sorted(usable, key=lambda stay: (stay.label.values.get("face", -1), stay.start)):
        if stays and stay.continues(stays[-1]):
            stays[-1].end = max(stays[-1].end, stay.end)
        else:
            stays.append(stay)

    labels: dict[int, list[Label]] = {}
    too_short = 0
    for stay in stays:
        if stay.end == stay.start:
            frames = [max(int(np.searchsorted(times, stay.start + 1e-3)) - 1, 0)]
        else:
            settled = np.flatnonzero((times >= stay.start + SETTLING_SECONDS) & (times < stay.end))
            frames = list(np.intersect1d(settled, kept)) or list(settled[len(settled) // 2 :][:1])
        too_short += not frames
        for frame in map(int, frames):
            _add(labels.setdefault(frame, []), stay.label, f"frame {frame} of {name}")
    if too_short:
        print(
            f"{too_short} target(s) of {name} label no frame: the first {SETTLING_SECONDS} seconds "
            "of each are left out, while the eyes move to it.",
            file=sys.stderr,
        )
    return labels


def _add(labels: list[Label], label: Label, frame: str) -> None:
    same_face = [other for other in labels if other.values.get("face") == label.values.get("face")]
    if same_face and _said(same_face[0]) != _said(label):
        raise GazeError(f"{same_face[0].where} and {label.where} say different things of {frame}.")
    if not same_face:
        labels.append(label)
