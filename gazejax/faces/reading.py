"""What can be told of a face without any trained gaze model: its eyes' state, and its place."""

import dataclasses

import numpy as np

from gazejax import geometry
from gazejax.faces import eyes
from gazejax.faces.camera import Camera
from gazejax.faces.face import EYE_CORNERS, Face

OK, EYES_CLOSED, EYES_HIDDEN, OUT_OF_RANGE = "ok", "eyes_closed", "eyes_hidden", "out_of_range"
# A mean face's distances between its outer eye corners, and between its eyes, in millimetres.
OUTER_CORNERS_MM, EYES_APART_MM = 90.0, 66.4
# In a video, eyes that are open by less than this share of their person's usual are in a blink.
BLINK_BELOW = 0.62
_SKIN = [50, 280, 205, 425, 4, 9]
# Turned further, the nose hides part of the far eye. Its lids are misread sooner.
_BOTH_EYES_WITHIN, _BOTH_LIDS_WITHIN = np.radians([25, 18])
# Gaps between the lids, in millimetres. An open eye's is about 8.
_SHUT, _NARROW = 3.5, 6.0
# In shares of the skin's brightness: an iris's contrast, and the spread of greys about an eye.
_NO_IRIS, _FAINT_IRIS, _FLAT = 0.025, 0.045, 0.05


@dataclasses.dataclass(frozen=True)
class Reading:
    """`turn` is the head's yaw about its own axis, and `skin` its brightness."""

    face: Face
    eyes: tuple[eyes.Eye, eyes.Eye]
    turn: float
    pixel_mm: float
    skin: float

    @property
    def weights(self) -> np.ndarray:
        return eye_weights(self.turn)

    @property
    def openness(self) -> np.ndarray:
        """Each eye's gap between its lids, in millimetres."""
        return np.maximum([eye.gap * self.pixel_mm for eye in self.eyes], 0)

    @property
    def status(self) -> str:
        used = [eye for eye, weight in zip(self.eyes, self.weights, strict=True) if weight > 0.3]
        if not all(eye.in_picture for eye in self.eyes):
            return EYES_HIDDEN
        # Even a closed eye has a line of lashes.
        if any(eye.texture < _FLAT * self.skin for eye in used):
            return EYES_HIDDEN
        if abs(self.turn) > _BOTH_LIDS_WITHIN:
            used = [self.eyes[int(self.turn > 0)]]
        gaps = np.array([eye.gap * self.pixel_mm for eye in used])
        contrast = max(eye.contrast for eye in used) / self.skin
        if gaps.min() < _SHUT or (gaps.mean() < _NARROW and contrast < _FAINT_IRIS):
            return EYES_CLOSED
        return OK if contrast >= _NO_IRIS else EYES_HIDDEN


def eye_weights(head_yaw: float) -> np.ndarray:
    """A head that faces image left turns its image-left eye away, which then counts for less."""
    away = np.clip((abs(head_yaw) - _BOTH_EYES_WITHIN) / _BOTH_EYES_WITHIN, 0, 1)
    return 0.5 + 0.5 * np.sign(head_yaw) * away * np.array([-1, 1])


def read(image: np.ndarray, face: Face) -> Reading:
    corners = face.mesh[EYE_CORNERS]
    turn = np.arcsin(np.clip(-face.rotation[2, 0], -1, 1))
    x, y = np.clip(face.mesh[_SKIN, :2].round().astype(int), 0, np.array(image.shape[1::-1]) - 1).T
    return Reading(
        face,
        eyes.measure(image, face.eye_corners),
        float(turn),
        OUTER_CORNERS_MM / float(np.linalg.norm(corners[3] - corners[0])),
        max(float(np.median(image[y, x].mean(1))), 16),
    )


def eyes_apart(face: Face | None) -> float | None:
    """The distance between the eyes in pixels, as if the head faced the camera."""
    if face is None:
        return None
    left, right = face.mesh[EYE_CORNERS].reshape(2, 2, 3).mean(1)
    return float(np.linalg.norm(right - left))


def positions(
    camera: Camera, landmarks: np.ndarray, apart: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The middle of the eye and mouth corners, and of the eyes, in millimetres from the camera.

    `landmarks` are undistorted, and `apart` is `eyes_apart`. It assumes a mean adult's face.
    """
    six = landmarks[list(geometry.MPII_FACE.landmarks)]
    if apart is None:
        centre = camera.locate(geometry.MPII_FACE, landmarks)[1]
    else:
        centre = camera.intrinsics[0, 0] * EYES_APART_MM / apart * camera.ray(six.mean(0))
    return centre, centre[2] * camera.ray(six[:4].mean(0))
