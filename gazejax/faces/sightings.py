"""The faces in a user's pictures and videos, found once and remembered by content."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from gazejax.faces import landmarks, reading, tracking
from gazejax.faces.face import Face
from gazejax.media import video

# Part of every key. Raise it when detection changes, so that nothing stale is remembered.
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Sighting:
    """What cutting a face needs. All but its 68 `landmarks` come from the built-in detector alone.

    In a video, `track` is a number that follows the person.
    """

    landmarks: np.ndarray
    rotation: np.ndarray | None = None
    eyes_apart: float | None = None
    status: str = reading.OK
    openness: float = 1.0
    track: int = 0

    @classmethod
    def of(cls, image: np.ndarray, points: np.ndarray, face: Face | None) -> "Sighting":
        if face is None:
            return cls(points)
        read = reading.read(image, face)
        return cls(
            points, face.rotation, reading.eyes_apart(face), read.status, read.openness.max()
        )


def _computed(key: tuple, compute: Callable[[], Any]) -> Any:
    return compute()


@dataclasses.dataclass(frozen=True)
class Memory:
    """Keeps what it finds in `folder`, which is safe to delete."""

    folder: str

    def _remembered(self, key: tuple, compute: Callable[[], Any]) -> Any:
        cached = joblib.Memory(self.folder, verbose=0).cache(_computed, ignore=["compute"])
        return cached((_VERSION, *key), compute)

    def in_picture(self, image: np.ndarray) -> list[Sighting]:
        digest = hashlib.sha1(np.ascontiguousarray(image).data).hexdigest()
        return self._remembered((digest, image.shape), lambda: _in_picture(image))

    def in_video(
        self, path: Path, sampled: list[int], further: Collection[int]
    ) -> dict[int, list[Sighting]]:
        """By frame. Faces are tracked through the `sampled` frames, and `further` ones join the
        nearest track. So a label on a new frame costs only that frame's detection."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha1").hexdigest()
        tracked = self._remembered((digest, sampled), lambda: _tracked(path, sampled))
        found, frames = dict(tracked), _decodable(path)
        for number in sorted(set(further) - set(sampled)):

            def detect(number: int = number) -> list[Sighting]:
                frame = next((frame for frame in frames if frame.number == number), None)
                return _in_picture(frame.image) if frame else []

            faces = self._remembered((digest, number), detect)
            found[number] = [_on_nearest_track(face, number, tracked) for face in faces]
        return _with_blinks(found)


def _in_picture(image: np.ndarray) -> list[Sighting]:
    return [Sighting.of(image, *found) for found in landmarks.find(landmarks.detector(), image)]


def _decodable(path: Path) -> Iterator[video.Frame]:
    """The frames up to any damage. Those that are missing are counted where they are cut."""
    try:
        yield from video.frames(path)
    except ValueError:
        return


def _tracked(path: Path, numbers: list[int]) -> dict[int, list[Sighting]]:
    wanted, numbering, found = set(numbers), tracking.Numbering(), {}
    for frame in _decodable(path):
        if frame.number in wanted:
            image = frame.image
            faces = _in_picture(image)
            tracks = numbering(image, [face.landmarks for face in faces], frame.seconds)
            found[frame.number] = [
                dataclasses.replace(face, track=track)
                for face, track in zip(faces, tracks, strict=True)
            ]
    return found


def _on_nearest_track(face: Sighting, number: int, tracked: dict[int, list[Sighting]]) -> Sighting:
    with_faces = [frame for frame, faces in tracked.items() if faces]
    if not with_faces:
        return face
    others = tracked[min(with_faces, key=lambda frame: abs(frame - number))]
    nearest = min(others, key=lambda other: np.abs(other.landmarks - face.landmarks).sum())
    return dataclasses.replace(face, track=nearest.track)


def _with_blinks(found: dict[int, list[Sighting]]) -> dict[int, list[Sighting]]:
    """Marks the eyes that are much less open than their track's usually are."""
    openness = collections.defaultdict(list)
    for face in (face for faces in found.values() for face in faces):
        openness[face.track].append(face.openness)
    least = {track: reading.BLINK_BELOW * np.median(gaps) for track, gaps in openness.items()}

    def marked(face: Sighting) -> Sighting:
        blinks = face.openness < least[face.track]
        return dataclasses.replace(face, status=reading.EYES_CLOSED) if blinks else face

    return {number: list(map(marked, faces)) for number, faces in found.items()}
