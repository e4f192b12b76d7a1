"""Angles and vectors: the one home of the sign convention.

Camera axes are x to image right, y down and z into the scene. A direction is (pitch, yaw) in
radians: (0, 0) looks into the lens, +pitch is up and +yaw is towards image left. Pixel centres
lie on whole coordinates.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# The (height, width) of an eye's patch, and of both, one above the other.
EYE_SIZE = (36, 60)
EYES_SIZE = (2 * EYE_SIZE[0], EYE_SIZE[1])


def angles_to_vector(angles: ArrayLike) -> np.ndarray:
    """(..., 2) pitch and yaw -> (..., 3) unit vectors that point away from the face."""
    angles = np.asarray(angles, np.float64)
    if angles.shape[-1:] != (2,):
        raise ValueError(f"Angles must have shape (..., 2), pitch then yaw; got {angles.shape}.")
    pitch, yaw = angles[..., 0], angles[..., 1]
    return -np.stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)], -1)


def vector_to_angles(vector: ArrayLike) -> np.ndarray:
    """(..., 3) vectors of any length -> (..., 2) pitch and yaw."""
    return angles_of(np.asarray(vector, np.float64), np)


def angles_of(vector: Any, xp: Any) -> Any:
    """`vector_to_angles` in the array library `xp`."""
    x, y, z = (vector[..., axis] for axis in range(3))
    return xp.stack([xp.arctan2(-y, xp.sqrt(x * x + z * z)), xp.arctan2(-x, -z)], -1)


def angular_error(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The angle in degrees between (..., 2) directions given in radians."""
    u, v = angles_to_vector(a), angles_to_vector(b)
    # Unlike arccos, this stays exact near 0 and 180 degrees.
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(u, v), axis=-1), (u * v).sum(-1)))


def turn_angles(rotation: np.ndarray, angles: ArrayLike) -> np.ndarray:
    """The (..., 2) pitch and yaw of directions after a 3 x 3 rotation."""
    return vector_to_angles(angles_to_vector(angles) @ rotation.T)


def head_rotation(head_pose: ArrayLike) -> np.ndarray:
    """The head-to-camera rotation of a head with no roll. Its z axis points into the head."""
    yaw = np.asarray(head_pose)[1]
    x_axis = np.array([np.cos(yaw), 0.0, -np.sin(yaw)])
    z_axis = -angles_to_vector(head_pose)
    return np.stack([x_axis, np.cross(z_axis, x_axis), z_axis], axis=1)


def head_angles(rotation: np.ndarray) -> np.ndarray:
    """The pitch and yaw in which a head with this head-to-camera rotation faces."""
    return vector_to_angles(-rotation[:, 2])


def look_at(point: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The rotation to a camera that points at `point`, and sees the direction `level` as level."""
    z_axis = point / np.linalg.norm(point)
    y_axis = np.cross(z_axis, level)
    y_axis /= np.linalg.norm(y_axis)
    return np.stack([np.cross(y_axis, z_axis), y_axis, z_axis])


def project_head_points(
    points: ArrayLike, head_pose: ArrayLike, pixels_per_mm: float, distance: float
) -> np.ndarray:
    """(..., 3) millimetres from the face's centre -> (x, y) pixels from the picture's centre."""
    seen = np.asarray(points) @ head_rotation(head_pose).T
    return pixels_per_mm * seen[..., :2] / (1 + seen[..., 2:] / distance)


def transform_points(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Sends (..., 2) pixel positions through a 3 x 3 homography."""
    moved = np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]
    return moved[..., :2] / moved[..., 2:]


def resize_points(points: ArrayLike, old: tuple[int, ...], new: tuple[int, ...]) -> np.ndarray:
    """Where (x, y) positions land when a picture is resized between two (height, width) sizes."""
    return (np.asarray(points) + 0.5) * [new[1] / old[1], new[0] / old[0]] - 0.5


@dataclasses.dataclass(frozen=True)
class FaceModel:
    """A mean face in millimetres: its eye corners from image left to right, and its centre.

    Two `lower_points`, on the nose or the mouth, fix its pose. `landmarks` numbers all six of 68.
    """

    name: str
    eye_corners: tuple[tuple[float, float, float], ...]
    centre: tuple[float, float, float]
    lower_points: tuple[tuple[float, float, float], ...]
    landmarks: tuple[int, ...]

    @property
    def points(self) -> np.ndarray:
        return np.array(self.eye_corners + self.lower_points)


ETH_FACE = FaceModel(
    "eth",
    ((-46.5, -38.3, 36.4), (-17.8, -32.6, 29.1), (18.0, -31.0, 29.1), (44.7, -34.1, 36.7)),
    (0.0, -10.3, 27.3),
    ((-10.6, 13.0, 21.6), (11.3, 13.9, 21.8)),
    (36, 39, 42, 45, 31, 35),
)
MPII_FACE = FaceModel(
    "mpii",
    ((-45.1, -0.5, 2.4), (-21.3, 0.5, -2.4), (21.3, 0.5, -2.4), (45.1, -0.5, 2.4)),
    (0.0, 22.9, 0.0),
    ((-26.3, 68.6, 0.0), (26.3, 68.6, 0.0)),
    (36, 39, 42, 45, 48, 54),
)
FACES = {face.name: face for face in (ETH_FACE, MPII_FACE)}


@dataclasses.dataclass(frozen=True)
class VirtualCamera:
    """The camera of a normalised face (Zhang, Sugano and Bulling, 2018): it looks straight at the
    face's centre from `distance` millimetres, and is rolled so that the head is level."""

    focal_length: float = 960.0
    distance: float = 600.0
    size: int = 224

    @classmethod
    def of_size(cls, size: int) -> "VirtualCamera":
        """The usual 140 mm of face, at any resolution."""
        return cls(focal_length=960 * size / 224, size=size)

    def normalize(
        self, intrinsics: np.ndarray, head: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The homography from the real picture to the crop, and the rotation between the cameras.

        A direction is turned by the rotation alone. Scaling it too would be about 2 degrees off.
        """
        rotation = look_at(centre, head[:, 0])
        scaling = np.diag([1, 1, self.distance / np.linalg.norm(centre)])
        focal, middle = self.focal_length, self.size / 2
        virtual = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]])
        return virtual @ scaling @ rotation @ np.linalg.inv(intrinsics), rotation

    def eye_corners(self, face: FaceModel, head_pose: ArrayLike) -> np.ndarray:
        """Where a mean face's eye corners fall in the crop, from the head pose alone."""
        points = np.subtract(face.eye_corners, face.centre)
        # The real camera's distance is unknown, and moves the corners by under 2 pixels in 224.
        offsets = project_head_points(points, head_pose, self.focal_length / self.distance, 1000)
        return self.size / 2 + offsets
