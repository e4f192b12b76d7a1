"""The real camera: its calibration, or a guess at it, and a head's place in front of it."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np
import scipy.io

from gazejax import geometry
from gazejax.errors import GazeError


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
    def read(cls, path: Path) -> "Camera":
        """MPIIFaceGaze's Camera.mat, or the XML, YAML or JSON of OpenCV's calibration."""
        try:
            if path.suffix.lower() == ".mat":
                stored = scipy.io.loadmat(path)
                matrices = [stored["cameraMatrix"], stored["distCoeffs"]]
            else:
                flags = cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
                file = cv2.FileStorage(path.read_text(), flags)
                nodes = {key.lower(): file.getNode(key) for key in file.root().keys()}  # noqa: SIM118
                matrices = [nodes[k].mat() for k in ("camera_matrix", "distortion_coefficients")]
            return cls(np.asarray(matrices[0], float).reshape(3, 3), np.asarray(matrices[1], float))
        except Exception as error:  # SciPy and OpenCV raise many kinds for a bad file.
            raise GazeError(
                f"Cannot read the camera's calibration from {path}: {error!r}"
            ) from error

    def undistort(self, image: np.ndarray) -> np.ndarray:
        if not self.distortion.any():
            return image
        return cv2.undistort(image, self.intrinsics, self.distortion)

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
