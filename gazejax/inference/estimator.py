"""The gaze of every face in one picture."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gazejax import geometry
from gazejax.errors import GazeError
from gazejax.faces import crops, geometric, reading
from gazejax.faces.camera import Camera
from gazejax.faces.face import Face
from gazejax.faces.landmarks import EYE_CORNERS, Detector, Finder, Found, find
from gazejax.faces.screen import Screen
from gazejax.inference import ranges
from gazejax.media import images

if TYPE_CHECKING:  # The geometric estimator needs no JAX.
    from gazejax.inference.model import Model


def _unknown(size: int) -> Callable[[], np.ndarray]:
    return lambda: np.full(size, np.nan)


@dataclasses.dataclass
class Gaze:
    """One face. Whatever is unknown is NaN, as the gaze is unless `status` is "ok".

    `angles` are the pitch and yaw of the model's labels, and `vector` and `origin`, in millimetres,
    are in the real camera's frame. `head_pose` is pitch, yaw and roll. Angles are in radians.
    `screen_mm` and `screen_px` are the point on the estimator's screen, from its top left corner.
    """

    box: np.ndarray
    eyes: np.ndarray
    number: int = 0
    status: str = reading.OK
    angles: np.ndarray = dataclasses.field(default_factory=_unknown(2))
    vector: np.ndarray = dataclasses.field(default_factory=_unknown(3))
    # Where the gaze heads in the picture. Its length is the sine of the angle from the lens.
    heading: np.ndarray = dataclasses.field(default_factory=_unknown(2))
    smoothed: np.ndarray = dataclasses.field(default_factory=_unknown(2))
    head_pose: np.ndarray = dataclasses.field(default_factory=_unknown(3))
    origin: np.ndarray = dataclasses.field(default_factory=_unknown(3))
    openness: np.ndarray = dataclasses.field(default_factory=_unknown(2))
    confidence: float = np.nan
    screen_mm: np.ndarray = dataclasses.field(default_factory=_unknown(2))
    screen_px: np.ndarray = dataclasses.field(default_factory=_unknown(2))


@dataclasses.dataclass
class Pending:
    """A face that awaits the model's answer for its `crop`, so that several can go as one batch.

    The rotations go from the real camera's frame to the crop's, and to one that faces the eyes.
    """

    gaze: Gaze
    crop: np.ndarray | None = None
    geometric: np.ndarray | None = None
    eye_position: np.ndarray = dataclasses.field(default_factory=_unknown(3))
    to_crop: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(3))
    to_lens: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(3))


class Estimator:
    """With no `model`, it uses the geometric estimator. With no `detector`, a picture is one face
    that is already cut. `screen` defaults to the one that the model's targets were on."""

    def __init__(
        self,
        model: "Model | None",
        detector: Detector | None,
        camera: Camera | None = None,
        focal_length: float | None = None,
        screen: Screen | None = None,
    ):
        self.model, self.detector = model, detector
        self.screen = screen or (model.fitted.screen if model else None)
        self._camera, self._focal_length = camera, focal_length
        if model is None and not isinstance(detector, Finder):
            raise GazeError(
                "With no model, faces must be whole, and found by the built-in detector."
            )
        if model and detector:
            crops.check(model.fitted.crop)
        self.calibration: Callable[[np.ndarray], np.ndarray] | None = None
        self.ranges = ranges.of_crop(model.fitted.crop) if model else ranges.GEOMETRIC

    def camera(self, image: np.ndarray) -> Camera:
        focal_length = self._focal_length
        if not focal_length and self.screen and self.screen.focal_share:
            focal_length = self.screen.focal_share * max(image.shape[:2])
        return Camera.of_picture(image.shape, self._camera, focal_length)

    def __call__(self, image: np.ndarray) -> list[Gaze]:
        """From image left to right."""
        return self.answer(self.examine(image, self.find(image)))

    def find(self, image: np.ndarray) -> list[Found]:
        return find(self.detector, image) if self.detector else []

    def examine(self, image: np.ndarray, found: list[Found]) -> list[Pending]:
        """Everything but the model's answers."""
        if not self.detector:
            extent = np.array(image.shape[1::-1])
            return [Pending(Gaze(np.array([0, 0, *extent]), extent[None] / 2), self._whole(image))]
        camera = self.camera(image)
        straight = camera.undistort(image) if self.model and found else image
        pending = [self._examine(image, straight, camera, *one) for one in found]
        for number, face in enumerate(pending):
            face.gaze.number = number
        return pending

    def _examine(
        self,
        image: np.ndarray,
        straight: np.ndarray,
        camera: Camera,
        seen: np.ndarray,
        face: Face | None,
    ) -> Pending:
        landmarks = camera.undistort_points(seen)
        gaze = Gaze(crops.bounds(seen), seen[EYE_CORNERS].reshape(2, 2, 2).mean(1))
        gaze.origin, eyes = reading.positions(camera, landmarks, reading.eyes_apart(face))
        to_lens = crops.towards_lens(camera, landmarks)
        pending = Pending(gaze, eye_position=eyes, to_crop=to_lens, to_lens=to_lens)
        if self.model:
            crop = crops.cut(
                straight, landmarks, camera, self.model.fitted.crop, face.rotation if face else None
            )
            pending.crop, pending.to_crop = self._input(crop), crop.rotation
        if face:
            read = reading.read(image, face)
            gaze.head_pose = np.append(geometry.head_angles(face.rotation), face.roll)
            gaze.openness, gaze.confidence = read.openness, face.confidence
            gaze.status, pending.geometric = read.status, geometric.angles(read)
            # A model knows poses as its crops show them, and the geometric one as if levelled.
            turn = pending.to_crop @ to_lens.T if self.model else images.levelling(face.eye_corners)
            head, rough = geometry.turn_angles(turn, [gaze.head_pose[:2], pending.geometric])
            if not self.ranges.has_head(head):
                gaze.status = reading.OUT_OF_RANGE
            elif gaze.status == reading.OK and not self.ranges.has_gaze(rough, is_rough=True):
                # A model answers within its labels' range even where the person looks beyond it.
                gaze.status = reading.OUT_OF_RANGE
        return pending

    def answer(self, pending: list[Pending]) -> list[Gaze]:
        wanted = [face for face in pending if face.gaze.status == reading.OK]
        answers = self.raw_answers(wanted)
        for face, angles in zip(wanted, answers, strict=True):
            gaze = face.gaze
            if not self.ranges.has_gaze(angles):
                gaze.status = reading.OUT_OF_RANGE
                continue
            angles = self.calibration(angles[None])[0] if self.calibration else angles
            gaze.vector = face.to_crop.T @ geometry.angles_to_vector(angles)
            upright = face.to_lens @ gaze.vector
            # A levelled crop's labels were turned when it was built, and are turned back here.
            levelled = self.model and crops.is_levelled(self.model.fitted.crop)
            gaze.angles = geometry.vector_to_angles(upright) if levelled else angles
            gaze.heading = upright[:2]
            if self.screen:
                gaze.screen_mm = self.screen.point(face.eye_position, gaze.vector)
                gaze.screen_px = gaze.screen_mm * self.screen.pixels_a_mm
        return [face.gaze for face in pending]

    def raw_answers(self, pending: list[Pending]) -> np.ndarray:
        """(N, 2) angles in each crop's frame."""
        if self.model and pending:
            return self.model.predict(np.array([face.crop for face in pending]))
        return np.array([face.geometric for face in pending]).reshape(-1, 2)

    def labelled(
        self, image: np.ndarray, angles: np.ndarray | None, target: np.ndarray | None = None
    ) -> tuple[Pending, np.ndarray]:
        """A picture's one face, and a user's label for it in its crop's frame."""
        pending = self.examine(image, self.find(image))
        if len(pending) != 1:
            raise GazeError(f"it shows {len(pending)} faces, not one")
        if (status := pending[0].gaze.status) != reading.OK:
            raise GazeError(f"its face has the status {status}")
        face = pending[0]
        vector = crops.gaze_vector(angles, target, face.to_lens, face.eye_position, self.screen)
        if vector is None or not np.isfinite(vector).all():
            raise GazeError("a target needs a whole picture, which shows where the face is")
        return face, geometry.vector_to_angles(face.to_crop @ vector)

    def _whole(self, image: np.ndarray) -> np.ndarray:
        assert self.model
        if self.model.size[0] == self.model.size[1]:  # As the folder builder does.
            size = self.model.fitted.crop.size
            image = images.warp(image, images.whole(image, size), (size, size))
        images.check_proportions(image.shape[:2], self.model.size, "These faces are")
        return images.resize(image, self.model.size)

    def _input(self, crop: crops.CutFace) -> np.ndarray:
        assert self.model
        if not self.model.encoder.reads_eyes:
            return crop.face
        return self.model.eye_patches(crop.face, crop.eye_corners)
