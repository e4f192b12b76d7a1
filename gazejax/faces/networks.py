"""Runs YuNet, and MediaPipe's face mesh and iris models, in OpenCV.

Pictures are RGB uint8, and every position that goes in or comes out is in the picture's pixels.
"""

import dataclasses
import functools
from typing import Any

import cv2
import numpy as np

from gazejax.faces import model_files
from gazejax.media import images

MESH_SIZE, IRIS_SIZE = 192, 64
# The crops that the models were trained on, in face boxes and in eye widths.
_MESH_MARGIN, _IRIS_MARGIN = 1.5, 2.3


@dataclasses.dataclass(frozen=True)
class Square:
    """A part of a picture. `across` is the unit vector along its top edge."""

    centre: np.ndarray
    side: float
    across: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray, across: np.ndarray) -> "Square":
        """The mesh model's crop for a face with these (N, 2) extremes."""
        turn = _turn(across)
        low, high = (extreme(points @ turn, axis=0) for extreme in (np.min, np.max))
        return cls(turn @ (low + high) / 2, _MESH_MARGIN * float(np.max(high - low)), turn[:, 0])

    def to_picture(self, size: int, mirrored: bool = False) -> np.ndarray:
        """The 3 x 3 matrix from the pixels of its crop, of `size`, to the picture's."""
        linear = _turn(self.across) * [-1 if mirrored else 1, 1] * self.side / size
        return np.r_[np.c_[linear, self.centre - linear.sum(1) * (size - 1) / 2], [[0, 0, 1]]]


def _turn(across: np.ndarray) -> np.ndarray:
    x, y = across / (np.linalg.norm(across) + 1e-9)
    return np.array([[x, -y], [y, x]])


@functools.cache
def _network(name: str) -> Any:
    path = model_files.path(name)
    if name != model_files.DETECTOR:
        return cv2.dnn.readNetFromTFLite(path)
    # OpenCV 5 warns of an option that its own detector sets.
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    try:
        return cv2.FaceDetectorYN.create(path, "", (320, 320), score_threshold=0.5)
    finally:
        cv2.utils.logging.setLogLevel(level)


def load() -> None:
    for name in model_files.SOURCES:
        _network(name)


def _run(name: str, crop: np.ndarray, outputs: tuple[str, ...]) -> list[np.ndarray]:
    network = _network(name)
    network.setInput(cv2.dnn.blobFromImage(crop, 1 / 255))
    return [np.ravel(output).astype(np.float64) for output in network.forward(outputs)]


def _points(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(N, 3) in the picture, from a model's output. Depth keeps the scale of x and y."""
    points = values.reshape(-1, 3)
    # The models measure from the crop's corner, and we from the centre of its first pixel.
    flat = (points[:, :2] - 0.5) @ matrix[:2, :2].T + matrix[:2, 2]
    return np.c_[flat, points[:, 2] * np.linalg.norm(matrix[:2, 0])]


def candidates(image: np.ndarray, longer_side: int, tilt: float = 0) -> list[tuple[Square, float]]:
    """Where faces may be, with YuNet's scores. It searches at this size, turned by `tilt`."""
    height, width = image.shape[:2]
    shrink = longer_side / max(height, width)
    size = (max(round(width * shrink), 1), max(round(height * shrink), 1))
    small = cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if shrink < 0.5 else cv2.INTER_LINEAR
    )
    padded = np.ceil(np.array((longer_side, longer_side) if tilt else size) / 32).astype(int) * 32
    turn = _turn(np.array([np.cos(tilt), np.sin(tilt)]))
    back = np.c_[turn, np.array(size) // 2 - turn @ (padded // 2)]
    searched = cv2.warpAffine(
        small, back, padded.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    detector = _network(model_files.DETECTOR)
    detector.setInputSize(padded.tolist())
    found = detector.detect(cv2.cvtColor(searched, cv2.COLOR_RGB2BGR))[1]
    squares = []
    for row in () if found is None else found:
        centre = (back @ [*(row[:2] + row[2:4] / 2), 1] + 0.5) / shrink - 0.5
        # From the mouth to the eyes is up, even in profile, where the eyes nearly coincide.
        x, y = turn @ (row[4:8].reshape(2, 2).mean(0) - row[10:14].reshape(2, 2).mean(0))
        side = _MESH_MARGIN * float(row[2:4].max()) / shrink
        squares.append((Square(centre, side, np.array([-y, x])), float(row[14])))
    return squares


def mesh(image: np.ndarray, square: Square) -> tuple[np.ndarray, float]:
    """The (468, 3) points of the face in this square, and the probability that there is one."""
    matrix = square.to_picture(MESH_SIZE)
    crop = images.warp(image, np.linalg.inv(matrix), (MESH_SIZE, MESH_SIZE))
    points, logit = _run(model_files.MESH, crop, ("conv2d_21", "conv2d_31"))
    return _points(points, matrix), float(0.5 + 0.5 * np.tanh(logit[0] / 2))


def eye(image: np.ndarray, corners: np.ndarray, is_right: bool) -> tuple[np.ndarray, np.ndarray]:
    """The (16, 2) lids and the (5, 2) iris, centre first, of the eye between these corners.

    The lids' points 0 and 8 are the outer and the inner corner, 4 is the lower lid's middle, and
    12 the upper's. The model knows only image-left eyes, so the other is mirrored.
    """
    across = corners[1] - corners[0]
    square = Square(corners.mean(0), _IRIS_MARGIN * max(float(np.linalg.norm(across)), 2), across)
    matrix = square.to_picture(IRIS_SIZE, mirrored=is_right)
    crop = images.warp(image, np.linalg.inv(matrix), (IRIS_SIZE, IRIS_SIZE))
    lids, iris = _run(model_files.IRIS, crop, ("output_eyes_contours_and_brows", "output_iris"))
    return _points(lids, matrix)[:16, :2], _points(iris, matrix)[:, :2]
