"""ETH-XGaze's eye corners, from its raw release's annotation and calibration files."""

import dataclasses
import functools
from pathlib import Path

import cv2
import numpy as np

from gazejax import geometry
from gazejax.errors import GazeError
from gazejax.media import files

# Of the 68 landmarks, from image left to right.
EYE_CORNERS = [36, 39, 42, 45]


def read_cameras(source: Path) -> dict[int, np.ndarray]:
    cameras = {}
    for name, path in files.by_name(files.under(source, r"cam\d\d\.xml")).items():
        try:
            storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
            cameras[int(name[3:])] = storage.getNode("Camera_Matrix").mat().reshape(3, 3)
        except (cv2.error, SystemError, AttributeError, ValueError) as error:
            raise GazeError(f"{path} has no readable Camera_Matrix.") from error
    return cameras


@dataclasses.dataclass
class Annotations:
    """One subject's CSV. Rows are found by frame and camera, since some are missing."""

    path: Path
    cameras: dict[int, np.ndarray]

    @functools.cached_property
    def _lines(self) -> dict[tuple[str, ...], str]:
        lines = files.read_text(self.path).lower().splitlines()
        return {tuple(map(str.strip, line.split(",", 2)[:2])): line for line in lines}

    def eye_corners(
        self, frame: int, camera: int, stored_rotation: np.ndarray, size: int
    ) -> np.ndarray | None:
        """The corners in the normalised face, or None if the CSV has no such row."""
        line = self._lines.get((f"frame{frame:04d}", f"cam{camera:02d}.jpg"))
        if line is None:
            return None
        if camera not in self.cameras:
            raise GazeError(f"the calibration file cam{camera:02d}.xml is missing")
        values = np.array(line.split(",")[2:], float)
        if len(values) not in (142, 147):
            raise GazeError(f"its row in {self.path.name} has {len(values) + 2} columns")
        # Training rows have the gaze target first, so count from the end.
        head = cv2.Rodrigues(values[-142:-139])[0]
        centre = head @ geometry.ETH_FACE.centre + values[-139:-136]
        virtual = geometry.VirtualCamera.of_size(size)
        matrix, rotation = virtual.normalize(self.cameras[camera], head, centre)
        if not np.allclose(rotation, stored_rotation, atol=0.03):
            raise GazeError(f"its row in {self.path.name} does not agree with face_mat_norm")
        return geometry.transform_points(matrix, values[-136:].reshape(68, 2)[EYE_CORNERS])
