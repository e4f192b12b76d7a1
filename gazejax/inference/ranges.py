"""The head poses and gazes within which a model's answers can be trusted."""

import dataclasses

import numpy as np

from gazejax.faces import geometric
from gazejax.media.crop_kinds import Crop, Range

# How far past its training a model still holds, in pitch and yaw. The mesh reads a turned head as
# a little less turned than it is, so the margin of yaw is small.
_HEAD_MARGIN, _GAZE_MARGIN = np.radians([20, 8]), np.radians([12, 12])
# The geometric estimator's reading must be this much further out to count.
_ROUGH_MARGIN = np.radians(12)
# For records with no head poses, and models that did not note theirs.
_USUAL_HEADS, _ANY_GAZE = np.radians([[-35, -38], [35, 38]]), np.array([[-np.pi] * 2, [np.pi] * 2])


@dataclasses.dataclass(frozen=True)
class Ranges:
    """Each is (2, 2): the lowest pitch and yaw, then the highest."""

    head: np.ndarray
    gaze: np.ndarray

    def has_head(self, angles: np.ndarray) -> bool:
        return bool((self.head[0] <= angles).all() and (angles <= self.head[1]).all())

    def has_gaze(self, angles: np.ndarray, is_rough: bool = False) -> bool:
        slack = _ROUGH_MARGIN if is_rough else 0
        return bool(
            (self.gaze[0] - slack <= angles).all() and (angles <= self.gaze[1] + slack).all()
        )


GEOMETRIC = Ranges(geometric.HEAD_RANGE, geometric.GAZE_RANGE)


def of_crop(crop: Crop) -> Ranges:
    """From what `Dataset.crop_of` noted of the images that a head was fitted on."""

    def widened(noted: Range | None, margin: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        return np.add(noted, [-margin, margin]) if noted else otherwise

    return Ranges(
        widened(crop.head_pose_range, _HEAD_MARGIN, _USUAL_HEADS),
        widened(crop.gaze_range, _GAZE_MARGIN, _ANY_GAZE),
    )
