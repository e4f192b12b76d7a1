"""Records from a user's uncropped photos and videos, by the landmarks that `predict` uses."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_builders import base
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.faces import crops, landmarks, reading
from gazejax.faces.camera import Camera
from gazejax.media import crop_kinds, video

# Frames that are closer in time hardly differ, and would be each other's false negatives.
FRAMES_A_SECOND = 3


@dataclasses.dataclass(frozen=True)
class Cutter:
    recipe: crop_kinds.Crop

    def __call__(self, image: np.ndarray, subject: str, gaze: np.ndarray | None) -> Record:
        found = landmarks.find(landmarks.detector(), image)
        if len(found) != 1:
            # Another person in the picture could be a test subject.
            raise base.Excluded("they show several faces" if found else "no face was found")
        (points, face), camera = found[0], Camera.assumed(image.shape)
        # A label says that someone could see where these eyes look.
        if face and gaze is None and reading.read(image, face).status != reading.OK:
            raise base.Excluded("their eyes are closed or hidden")
        crop = crops.cut(image, points, camera, self.recipe, face.rotation if face else None)
        if gaze is not None:
            gaze = crops.turned_label(gaze, crop, camera, points)
        return Record(crop.face, subject, gaze, crop.head_pose, crop.eye_corners, cut_from=image)


@dataclasses.dataclass
class Frames:
    """Reads a video's frames by number, in rising order."""

    path: Path
    subject: str
    cutter: Cutter
    frames: Iterator[video.Frame] | None = None

    def __call__(self, number: int) -> Record:
        self.frames = self.frames or video.frames(self.path)
        for frame in self.frames:
            if frame.number == number:
                return self.cutter(frame.image, self.subject, None)
        raise base.Excluded("their frames cannot be decoded")


def video_shard(source: Path, name: str, subject: str, cutter: Cutter) -> base.Shard:
    if not subject:
        raise GazeError(f"labels.csv must give {name} a subject, since its folder has several.")
    try:
        times = video.frame_times(source / name)
    except ValueError as error:
        raise GazeError(f"Cannot use {source / name}: {error}.") from error
    numbers = np.unique(np.floor(times * FRAMES_A_SECOND + 0.01), return_index=True)[1]
    return base.Shard(numbers.tolist(), Frames(source / name, subject, cutter), f"{name} frame ")
