"""Records from a user's uncropped photos and videos, by the landmarks that `predict` uses."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from gazejax.data.record import Record
from gazejax.data_builders import base
from gazejax.errors import GazeError
from gazejax.faces import crops, landmarks
from gazejax.faces.camera import Camera
from gazejax.faces.video import Video

# Frames that are closer in time hardly differ, and would be each other's false negatives.
FRAMES_A_SECOND = 3


@dataclasses.dataclass(frozen=True)
class Cutter:
    recipe: dict[str, Any]
    model_file: str | None

    def __call__(self, image: np.ndarray, subject: str, gaze: np.ndarray | None) -> Record:
        found = landmarks.detector(self.model_file)(image)
        if len(found) != 1:
            # Another person in the picture could be a test subject.
            raise base.Excluded("they show several faces" if found else "no face was found")
        camera = Camera.assumed(image.shape)
        crop = crops.cut(image, found[0], camera, self.recipe)
        if gaze is not None:
            gaze = crops.turned_label(gaze, crop, camera, found[0])
        return Record(crop.face, subject, gaze, crop.head_pose, crop.eye_corners, cut_from=image)


@dataclasses.dataclass
class Frames:
    path: Path
    subject: str
    cutter: Cutter
    video: Video | None = None

    def __call__(self, number: int) -> Record:
        self.video = self.video or Video(self.path)
        if (image := self.video.frame(number)) is None:
            raise base.Excluded("their video ends before its stated length")
        return self.cutter(image, self.subject, None)


def video_shards(source: Path, name: str, subject: str, cutter: Cutter) -> list[base.Shard]:
    if not subject:
        raise GazeError(f"labels.csv must give {name} a subject, since its folder has several.")
    try:
        video = Video(source / name)
    except GazeError as error:
        raise GazeError(f"Cannot use {source / name}: {error}.") from error
    if not video.length:
        raise GazeError(f"{source / name} does not state its length. Convert it to MP4.")
    numbers = range(0, video.length, max(round(video.rate / FRAMES_A_SECOND), 1))
    return base.shards(numbers, Frames(source / name, subject, cutter), f"{name} frame ")
