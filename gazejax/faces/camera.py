"""The real camera: its calibration, or a guess at it, and a head's place in front of it."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gazejax import geometry
from gazejax.errors import GazeError
from gazejax.faces import camera_files


@dataclasses.dataclass(frozen=True)
class Camera:
    intrinsics: np.ndarray
    distortion: np.ndarray

    @classmethod
    def assumed(cls, shape: tuple[int, ...], focal_length: float | None = None) -> "Camera":
        """A centred pinhole. Its focal length defaults to the longer side: 53 degrees of view."""
        focal, (y, x) = focal_length or max(shape[:2]), (np.array(shape[:2]) - 1) / 2
        return cls(np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]]), np.zeros(5))

    @classmethod
    def of_picture(
        cls, shape: tuple[int, ...], calibrated: "Camera | None", focal_length: float | None
    ) -> "Camera":
        """The calibrated camera, which must fit the picture, or else an assumed one."""
        if calibrated is None:
            return cls.assumed(shape, focal_length)
        if np.abs(calibrated.intrinsics[:2, 2] / shape[1::-1] - 0.5).max() > 0.15:
            raise GazeError("the camera was calibrated for pictures of another size")
        return calibrated

    @classmethod
    def read(cls, path: Path) -> "Camera":
        return cls(*camera_files.read(path))

    @functools.cached_property
    def _maps(self) -> dict[tuple[int, ...], Any]:
        return {}

    def undistort(self, image: np.ndarray) -> np.ndarray:
        if not self.distortion.any():
            return image
        if (size := image.shape[1::-1]) not in self._maps:
            self._maps[size] = cv2.initUndistortRectifyMap(
                self.intrinsics, self.distortion, np.eye(3), self.intrinsics, size, cv2.CV_16SC2
            )
        first, second = self._maps[size]
        return cv2.remap(image, first, second, cv2.INTER_LINEAR)

    def undistort_points(self, points: np.ndarray) -> np.ndarray:
        lens = (self.intrinsics, self.distortion)
        return cv2.undistortPoints(points[:, None], *lens, P=self.intrinsics).reshape(-1, 2)

    def ray(self, pixel: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.intrinsics, [*pixel, 1])

    def locate(
        self, face: geometry.FaceModel, landmarks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The head's rotation and the face's centre, from 68 undistorted landmarks."""
        model, seen = face.points - face.centre, landmarks[list(face.landmarks)]
        lens = (self.intrinsics, np.zeros(5))
        # Six nearly flat points fit two poses well. SQPnP finds the better one.
        _, turn, centre = cv2.solvePnP(model, seen, *lens, flags=cv2.SOLVEPNP_SQPNP)
        turn, centre = cv2.solvePnPRefineLM(model, seen, *lens, turn, centre)
        return cv2.Rodrigues(turn)[0], centre.ravel()
