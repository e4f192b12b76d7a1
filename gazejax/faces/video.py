"""Reads a video one frame at a time."""

import math
from pathlib import Path

import cv2
import numpy as np

from gazejax.data_builders import files, images
from gazejax.errors import GazeError

VIDEOS = r".*\.(mp4|m4v|mov|avi|mkv|webm|mpe?g)"


class Video:
    """`length` is what the file states, which may be a little off."""

    def __init__(self, path: Path):
        self.path, self._next = path, 0
        files.check_name(path.resolve())
        self._capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise GazeError("it is not a video that can be read")
        sides = (
            self._capture.get(n) for n in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
        )
        if math.prod(sides) > images.MAX_PIXELS:
            raise GazeError(f"its frames have more than the limit of {images.MAX_PIXELS:,} pixels")
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or 30

    @property
    def seconds(self) -> float:
        """The time of the frame that was read last. A phone's frames are unevenly spaced."""
        return self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

    def frame(self, number: int) -> np.ndarray | None:
        """An upright RGB frame, or None past the end."""
        if not 0 <= number - self._next < 100:  # Over a short way, decoding beats seeking.
            self._capture.set(cv2.CAP_PROP_POS_FRAMES, number)
            self._next = number
        for _ in range(number - self._next):
            self._capture.grab()
        self._next = number + 1
        found, frame = self._capture.read()
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) if found else None
