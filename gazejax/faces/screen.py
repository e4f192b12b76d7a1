"""A screen beside the camera: from a target on it to a direction, and back.

A point on it is (x, y) millimetres from its top left corner, right and down as its viewer sees it.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gazejax.errors import GazeError

Pair = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Screen:
    """The camera lies in the screen's plane, at `camera_mm`: by default, at its top centre.

    It faces the viewer, and is pitched down by `camera_tilt` degrees. `focal_share` is its focal
    length over the longer side of its pictures, where that is known.
    """

    size_mm: Pair
    size_px: Pair | None = None
    camera_mm: Pair | None = None
    camera_tilt: float = 0.0
    focal_share: float | None = None

    def __post_init__(self) -> None:
        if not all(40 <= side <= 20_000 for side in self.size_mm):
            raise GazeError("Give the screen's size in millimetres: each side from 40 to 20,000.")
        if self.size_px and not 0.9 < np.divide(*np.divide(self.size_px, self.size_mm)) < 1.1:
            raise GazeError("The screen's sizes in pixels and millimetres have other proportions.")
        if not abs(self.camera_tilt) < 80:
            raise GazeError("Give the camera's tilt in degrees, between -80 and 80.")

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "Screen | None":
        return cls(**fields) if fields else None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def pixels_a_mm(self) -> np.ndarray:
        """In x and y. NaN if the size in pixels is not known."""
        return np.divide(self.size_px or np.nan, self.size_mm)

    @property
    def _camera(self) -> np.ndarray:
        return np.array(self.camera_mm or (self.size_mm[0] / 2, 0))

    @property
    def _axes(self) -> np.ndarray:
        """Rows: the screen's right, its down, and its normal towards the viewer, for the camera."""
        cos, sin = np.cos(np.radians(self.camera_tilt)), np.sin(np.radians(self.camera_tilt))
        # The camera faces the viewer, so the viewer's right is image left.
        return np.array([[-1, 0, 0], [0, cos, sin], [0, -sin, cos]])

    def direction(self, eyes: np.ndarray, point: ArrayLike) -> np.ndarray:
        """The (..., 3) unit vectors from the eyes to (..., 2) points, in the camera's frame."""
        vector = (np.asarray(point) - self._camera) @ self._axes[:2] - eyes
        return vector / np.linalg.norm(vector, axis=-1, keepdims=True)

    def point(self, eyes: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The (..., 2) points where gazes meet the screen's plane. NaN for one that does not."""
        start, heading = eyes @ self._axes.T, direction @ self._axes.T
        closing = np.where(heading[..., 2:] < -1e-6, -heading[..., 2:], np.nan)
        return self._camera + start[..., :2] + heading[..., :2] * start[..., 2:] / closing
