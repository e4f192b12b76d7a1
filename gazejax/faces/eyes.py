"""Measures an eye: where its iris is, how far it is open, and whether it can be seen at all."""

import dataclasses

import cv2
import numpy as np

from gazejax import geometry
from gazejax.faces import networks
from gazejax.media import images

_PATCH = 48


@dataclasses.dataclass(frozen=True)
class Eye:
    """Offsets are (x, y) pixels from midway between the corners, along the line of both eyes.

    `iris` is the iris model's centre, and `dark` the centre of the darker half of the opening.
    `upper` and `lower` are the middles of the lids. `contrast` is how much darker the iris is than
    the rest of the opening, and `texture` the spread of greys in and about it, in grey levels.
    """

    iris: np.ndarray
    dark: np.ndarray
    upper: np.ndarray
    lower: np.ndarray
    contrast: float
    texture: float
    in_picture: bool

    @property
    def gap(self) -> float:
        return float(self.lower[1] - self.upper[1])


def measure(image: np.ndarray, corners: np.ndarray) -> tuple[Eye, Eye]:
    """The image-left and the image-right eye, from their (4, 2) corners."""
    level = images.levelling(corners)[:2, :2]
    return _measure(image, corners[:2], False, level), _measure(image, corners[2:], True, level)


def _measure(image: np.ndarray, corners: np.ndarray, is_right: bool, level: np.ndarray) -> Eye:
    lids, iris = networks.eye(image, corners, is_right)
    middle, width = (lids[0] + lids[8]) / 2, max(float(np.linalg.norm(lids[8] - lids[0])), 2)
    to_picture = networks.Square(middle, 1.1 * width, level[0]).to_picture(_PATCH)
    to_patch = np.linalg.inv(to_picture)
    grey = cv2.cvtColor(images.warp(image, to_patch, (_PATCH, _PATCH)), cv2.COLOR_RGB2GRAY)

    opening = np.zeros(grey.shape, np.uint8)
    outline = geometry.transform_points(to_patch, lids[[*range(9), *range(15, 8, -1)]])
    cv2.fillPoly(opening, [np.round(16 * outline).astype(np.int32)], 1, shift=4)
    opening[_PATCH // 2, _PATCH // 2] = 1  # Never empty.
    rows, columns = np.nonzero(opening)
    greys = grey[rows, columns].astype(np.float64)
    pixels = geometry.transform_points(to_picture, np.c_[columns, rows])
    darkness = np.maximum(np.percentile(greys, 55) - greys, 0) + 1e-6
    dark = darkness @ pixels / darkness.sum()
    # The iris takes about two fifths of an eye's width.
    in_iris = np.abs((pixels - (iris.mean(0) + dark) / 2) @ level[0]) < 0.2 * width
    contrast = greys[~in_iris].mean() - greys[in_iris].mean() if 0 < in_iris.mean() < 1 else 0
    about = cv2.dilate(opening, np.ones((_PATCH // 8 + 1, 1), np.uint8))
    about[:, : _PATCH // 5] = about[:, -(_PATCH // 5) :] = 0
    texture = np.ptp(np.percentile(grey[about > 0], [10, 90]))

    points = (iris.mean(0), dark, lids[11:14].mean(0), lids[3:6].mean(0))
    iris_offset, dark_offset, upper, lower = (level @ (point - middle) for point in points)
    inside = (corners >= -0.5).all() and (corners <= np.array(image.shape[1::-1]) - 0.5).all()
    return Eye(
        iris_offset, dark_offset, upper, lower, float(contrast), float(texture), bool(inside)
    )
