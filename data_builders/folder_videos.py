"""Records from a user's videos: which frames, whose faces, and with which labels."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np
from tqdm import tqdm

from data_builders import base
from data_builders.folder_detection import Cutter
from gazejax.data import moments
from gazejax.data.label_tables import Label
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.faces import reading
from gazejax.faces.sightings import Sighting
from gazejax.media import video

# Short recordings are sampled faster by default, until they give this many frames in all.
_FEWEST_FRAMES = 600


@dataclasses.dataclass(frozen=True)
class Clip:
    """`subject` is None where no one has said who is who. Each track is then its own subject."""

    source: Path
    name: str
    subject: str | None
    labels: list[Label]


@dataclasses.dataclass(frozen=True)
class Row:
    """One face of one frame, or the reason why there is none."""

    number: int
    face: Sighting | None = None
    subject: str = ""
    label: Label | None = None
    excluded: str = ""
    among_others: bool = False

    def __str__(self) -> str:
        track = f" face {self.face.track}" if self.face and self.among_others else ""
        return f"{self.number}{track}"


@dataclasses.dataclass
class Reader:
    """Reads a video's rows, in the order of their frames."""

    path: Path
    cutter: Cutter
    frames: Iterator[video.Frame] | None = None
    frame: video.Frame | None = None

    def __call__(self, row: Row) -> Record:
        if row.excluded or row.face is None:
            raise base.Excluded(row.excluded)
        self.frames = self.frames or video.frames(self.path)
        while self.frame is None or self.frame.number < row.number:
            self.frame = next(self.frames)
        return self.cutter.cut(self.frame.image, row.face, row.subject, row.label or Label(""))


def shards(clips: list[Clip], cutter: Cutter, rate: float | None) -> list[base.Shard]:
    """One for each clip. The faces are found here, on every core."""
    if not clips:
        return []
    times = list(map(_frame_times, clips))
    seconds = sum(own[-1] for own in times if len(own))
    rate = rate or max(moments.FRAMES_A_SECOND, _FEWEST_FRAMES / max(seconds, 1))
    kept = [moments.sampled(own, rate) for own in times]
    labels = [
        moments.by_frame(clip.labels, own, numbers, clip.name)
        for clip, own, numbers in zip(clips, times, kept, strict=True)
    ]
    paths = [clip.source / clip.name for clip in clips]
    workers = joblib.Parallel(min(joblib.cpu_count(), len(clips)), return_as="generator")
    searched = workers(map(joblib.delayed(cutter.memory.in_video), paths, kept, labels))
    planned = []
    for i, found in enumerate(tqdm(searched, "finding faces", len(clips), unit="video")):
        rows = [
            row
            for number in sorted({*kept[i], *labels[i]})
            for row in _rows(clips[i], number, found.get(number), labels[i].get(number, []))
        ]
        planned.append(base.Shard(rows, Reader(paths[i], cutter), f"{clips[i].name} frame "))
    return planned


def _frame_times(clip: Clip) -> np.ndarray:
    if clip.subject == "":
        raise GazeError(f"labels.csv must give {clip.name} a subject, since it could be anyone's.")
    try:
        return video.frame_times(clip.source / clip.name)
    except ValueError as error:
        raise GazeError(f"Cannot use {clip.source / clip.name}: {error}.") from error


def _rows(clip: Clip, number: int, faces: list[Sighting] | None, labels: list[Label]) -> list[Row]:
    if not faces:
        reason = "their frames cannot be decoded" if faces is None else "no face was found"
        return [Row(number, excluded=reason)]
    several = len(faces) > 1
    if several and clip.subject:
        # Another person in the picture could be a test subject.
        return [Row(number, excluded="they show several faces")]
    if several and (vague := [label for label in labels if "face" not in label.values]):
        raise GazeError(
            f"{vague[0].where} labels frame {number} of {clip.name}, which shows several faces. "
            "Add a column face, with the number that `build` lists after the video's name."
        )
    rows = []
    for face in faces:
        label = next((it for it in labels if it.values.get("face", face.track) == face.track), None)
        # Angles for one frame say that someone could see where these eyes look.
        was_seen = label and label.values.keys() >= {"pitch", "frame"}
        excluded = (
            "" if face.status == reading.OK or was_seen else "their eyes are closed or hidden"
        )
        subject = clip.subject or f"{clip.name} face {face.track}"
        rows.append(Row(number, face, subject, label, excluded, several))
    return rows
