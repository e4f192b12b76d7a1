"""Angles and vectors: the one home of the sign convention.

Camera axes are x to image right, y down and z into the scene. A direction is (pitch, yaw) in
radians: (0, 0) looks into the lens, +pitch is up and +yaw is towards image left. Pixel centres
lie on whole coordinates.
"""

import numpy as np
from numpy.typing import ArrayLike


def angles_to_vector(angles: ArrayLike) -> np.ndarray:
    """(..., 2) pitch and yaw -> (..., 3) unit vectors that point away from the face."""
    angles = np.asarray(angles, np.float64)
    if angles.shape[-1:] != (2,):
        raise ValueError(f"Angles must have shape (..., 2), pitch then yaw; got {angles.shape}.")
    pitch, yaw = angles[..., 0], angles[..., 1]
    return -np.stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)], -1)


def vector_to_angles(vector: ArrayLike) -> np.ndarray:
    """(..., 3) vectors of any length -> (..., 2) pitch and yaw."""
    x, y, z = np.moveaxis(np.asarray(vector, np.float64), -1, 0)
    return np.stack([np.arctan2(-y, np.hypot(x, z)), np.arctan2(-x, -z)], -1)


def angular_error(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The angle in degrees between (..., 2) directions given in radians."""
    u, v = angles_to_vector(a), angles_to_vector(b)
    # Unlike arccos, this stays exact near 0 and 180 degrees.
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(u, v), axis=-1), (u * v).sum(-1)))


def head_rotation(head_pose: ArrayLike) -> np.ndarray:
    """The head-to-camera rotation of a head with no roll. Its z axis points into the head."""
    yaw = np.asarray(head_pose)[1]
    x_axis = np.array([np.cos(yaw), 0.0, -np.sin(yaw)])
    z_axis = -angles_to_vector(head_pose)
    return np.stack([x_axis, np.cross(z_axis, x_axis), z_axis], axis=1)


def roll_angles(angles: ArrayLike, roll: float) -> np.ndarray:
    """The direction after its picture is turned counter-clockwise by `roll` radians."""
    cos, sin = np.cos(roll), np.sin(roll)
    rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return vector_to_angles(angles_to_vector(angles) @ rotation.T)


def transform_points(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Sends (..., 2) pixel positions through a 3 x 3 homography."""
    moved = np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]
    return moved[..., :2] / moved[..., 2:]


def resize_points(points: ArrayLike, old: tuple[int, ...], new: tuple[int, ...]) -> np.ndarray:
    """Where (x, y) positions land when a picture is resized between two (height, width) sizes."""
    return (np.asarray(points) + 0.5) * [new[1] / old[1], new[0] / old[0]] - 0.5
