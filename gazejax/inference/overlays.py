"""Draws gaze on pictures, and writes videos that browsers play: H.264, with the clip's sound."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from gazejax.faces import reading
from gazejax.inference.estimator import Gaze
from gazejax.media import video

_GREEN, _AMBER, _RED = (80, 220, 120), (255, 190, 40), (255, 40, 40)
_TICK = Fraction(1, 90_000)
_SAMPLE_RATE = 48_000


def draw(image: np.ndarray, gazes: list[Gaze]) -> np.ndarray:
    """A copy of an RGB picture, with each face's box and number, and its arrows or its status."""
    drawn = image.copy()
    for gaze in gazes:
        x, y, width, height = gaze.box.round().astype(int).tolist()
        line, ok = max(width // 80, 1), gaze.status == reading.OK
        colour = _GREEN if ok else _AMBER
        cv2.rectangle(drawn, (x, y), (x + width, y + height), colour, max(line // 2, 1))
        label = str(gaze.number) if ok else f"{gaze.number} {gaze.status.replace('_', ' ')}"
        cv2.putText(
            drawn,
            label,
            (x, y - 3 * line),
            cv2.FONT_HERSHEY_SIMPLEX,
            max(width / 300, 0.4),
            colour,
            line,
        )
        for eye in gaze.eyes if ok else ():
            start, end = np.round([eye, eye + width * gaze.heading]).astype(int).tolist()
            cv2.arrowedLine(drawn, start, end, _RED, line, cv2.LINE_AA, tipLength=0.2)
    return drawn


class VideoWriter:
    """An MP4 file of pictures at their own times, with the sound of the video `source`."""

    def __init__(self, path: Path, source: Path, shape: tuple[int, ...]):
        self._source = video.opened(source)
        self._file: Any = av.open(
            f"file:{path}", "w", format="mp4", options={"movflags": "+faststart"}
        )
        rate = min(self._source.streams.best("video").guessed_rate or 25, 240)
        self._pictures = self._file.add_stream(
            "libx264", rate, {"preset": "ultrafast", "crf": "25"}
        )
        # The colour format that every player has needs even sides.
        self._size = (shape[1] + shape[1] % 2, shape[0] + shape[0] % 2)
        codec = self._pictures.codec_context
        (codec.width, codec.height), codec.pix_fmt = self._size, "yuv420p"
        self._pictures.time_base = codec.time_base = _TICK
        # OpenCV converts by BT.601, and a player would take a large picture for BT.709.
        codec.colorspace = 6
        self._last_tick = -1
        heard = self._source.streams.best("audio")
        self._sound: Iterator[float] = iter(())
        if heard is not None and heard.codec_context is not None:
            stream = self._file.add_stream("aac", _SAMPLE_RATE, layout="stereo")
            self._sound = self._copy_sound(heard, stream)
        self._sound_until = -np.inf

    def _copy_sound(self, heard: Any, stream: Any) -> Iterator[float]:
        """Encodes a little of the sound at each step, and yields the time that it has reached."""
        resampler, start = (
            av.AudioResampler("fltp", "stereo", _SAMPLE_RATE),
            video.start_of(self._source),
        )
        position = 0
        with contextlib.suppress(av.FFmpegError, ValueError):  # Damaged sound ends early.
            for frame in self._source.decode(heard):
                stated = round(((frame.time or start) - start) * _SAMPLE_RATE)
                # Only a real gap moves the sound: stated times are rounded.
                position = stated if stated > position + _SAMPLE_RATE // 20 else position
                frame.pts = None
                for part in resampler.resample(frame):
                    part.pts, part.time_base = position, Fraction(1, _SAMPLE_RATE)
                    position += part.samples
                    self._file.mux(stream.encode(part))
                yield position / _SAMPLE_RATE
        self._file.mux(stream.encode())

    def write(self, image: np.ndarray, seconds: float) -> None:
        if image.shape[1::-1] != self._size:
            image = cv2.resize(image, self._size)
        planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._file.mux(self._pictures.encode(frame))
        while self._sound_until < seconds:
            self._sound_until = next(self._sound, np.inf)

    def close(self) -> None:
        with self._file, self._source:
            self._file.mux(self._pictures.encode())
            for _ in self._sound:
                pass
