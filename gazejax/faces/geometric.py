"""Gaze with no training: the iris against the eyeball's centre, with the head's pose.

In axes that are level with the eyes, let g be the gaze and h the way the head faces, as unit
vectors. The eyeball's centre lies a little behind the middle of the eye's corners, and the iris
lies on the ball, so its offset from that middle is R g - d h. Solved for g, that is linear:

    g_x = a . (iris_x, dark_x) + b h_x
    g_y = c . (dark_y, upper lid_y, lower lid_y, 1) + e h_y

Offsets are in millimetres. The lids follow the eye up and down, and show pitch better than the
half-hidden iris does. benchmarks/geometric.py fits the constants, and measures the error.
"""

import numpy as np

from gazejax import geometry
from gazejax.faces.eyes import Eye
from gazejax.faces.reading import Reading
from gazejax.media import images

ERROR_DEG = 7
# The sideways constants are scaled until yaw follows the labels with this slope.
YAW_SLOPE = 0.9
SIDEWAYS = np.array([0.082, 0.065, 0.678])
UPWARDS = np.array([0.102, 0.049, 0.082, 0.197, 0.678])
# The head's pitch and yaw, and the gaze's, within which it has been checked.
HEAD_RANGE, GAZE_RANGE = np.radians([[-35, -42], [35, 42]]), np.radians([[-50, -70], [50, 70]])


def terms(
    eyes: tuple[Eye, Eye], weights: np.ndarray, pixel_mm: float, facing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What SIDEWAYS and UPWARDS multiply. `facing` is h."""
    points = np.array([[eye.iris, eye.dark, eye.upper, eye.lower] for eye in eyes])
    iris, dark, upper, lower = pixel_mm * np.tensordot(weights, points, 1)
    return np.array([iris[0], dark[0], facing[0]]), np.array(
        [dark[1], upper[1], lower[1], 1, facing[1]]
    )


def direction(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The unit vectors with these sideways parts, towards the camera."""
    vector = np.stack([x, y, -np.sqrt(np.maximum(1 - x * x - y * y, 0.01))], -1)
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def angles(reading: Reading) -> np.ndarray:
    """Pitch and yaw for an upright camera that points at the face."""
    turn = images.levelling(reading.face.eye_corners)
    facing = turn @ -reading.face.rotation[:, 2]
    sideways, upwards = terms(reading.eyes, reading.weights, reading.pixel_mm, facing)
    return geometry.vector_to_angles(direction(sideways @ SIDEWAYS, upwards @ UPWARDS) @ turn)
