"""Corrects a model for one person, from a few of that person's labelled images."""

import dataclasses
import math

import numpy as np

from gazejax import geometry
from gazejax.errors import GazeError

# How much an offset and a gain vary between people, over the variance of one image's error. They
# keep a single noisy sample from moving the estimate all the way.
_OFFSET_PRIOR, _GAIN_PRIOR = 0.3, 15.0
# Samples this close are of one target. They share half of their error, so many count as two.
_SAME_TARGET = np.radians(1.5)
# Labels must spread this far to tell a gain. Over less, the fit would follow the noise.
_FULL_SPREAD = np.radians(6)
_LARGEST_GAIN, _OUTLIER = 0.5, np.radians(12)
_MOST_FITTED = 2000


def _terms(angles: np.ndarray) -> np.ndarray:
    # The sine, unlike the angle, does not jump at 180 degrees.
    return np.stack([np.ones_like(angles), np.sin(angles)], -1)


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


@dataclasses.dataclass(frozen=True)
class Calibration:
    """An offset and a gain for each of pitch and yaw, as (..., 2, 2)."""

    coefficients: np.ndarray

    @classmethod
    def fit(cls, predicted: np.ndarray, gaze: np.ndarray) -> "Calibration":
        """From (..., samples, 2) predictions and their labels."""
        if not gaze.shape[-2]:
            return cls(np.zeros((*gaze.shape[:-2], 2, 2)))
        apart = np.linalg.norm(_wrapped(gaze[..., None, :] - gaze[..., None, :, :]), axis=-1)
        near = apart < _SAME_TARGET
        counts, errors = near.sum(-1, keepdims=True), _wrapped(gaze - predicted)
        middle = np.median(errors, -2, keepdims=True)
        errors = near @ np.clip(errors, middle - _OUTLIER, middle + _OUTLIER) / counts
        terms, weights = _terms((gaze - errors).mT), (2 / (counts + 1)).mT[..., None]
        spread = np.minimum(np.sin(gaze).std(-2) / _FULL_SPREAD, 1)
        prior = np.stack([np.full_like(spread, _OFFSET_PRIOR), _GAIN_PRIOR * spread**2 + 1e-9], -1)
        precision = terms.mT @ (weights * terms) + np.eye(2) / prior[..., None]
        fitted = np.linalg.solve(precision, terms.mT @ (weights * errors.mT[..., None]))[..., 0]
        return cls(np.clip(fitted, [-np.pi, -_LARGEST_GAIN], [np.pi, _LARGEST_GAIN]))

    @classmethod
    def checked(cls, predicted: np.ndarray, gaze: np.ndarray) -> "Calibration":
        """`fit`, for a user's own (N, 2) samples, which are refused if they cannot be right."""
        if gaze.shape != predicted.shape or not len(gaze):
            raise GazeError(f"Give a pitch and yaw for each of 1 or more faces; got {gaze.shape}.")
        if not (np.abs(gaze) <= [np.pi / 2 + 1e-3, np.pi + 1e-3]).all():
            raise GazeError("Give the gaze in radians: within pi / 2 of pitch, and pi of yaw.")
        check_samples(predicted, gaze)
        every = math.ceil(len(gaze) / _MOST_FITTED)
        return cls.fit(predicted[::every], gaze[::every])

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        """(..., N, 2) -> (..., N, 2)."""
        corrections = (_terms(predicted) * self.coefficients[..., None, :, :]).sum(-1)
        return _wrapped(predicted + corrections)


def check_samples(predicted: np.ndarray, gaze: np.ndarray) -> None:
    """Refuses (N, 2) labels that fit far better with another convention, or fit with none."""

    def error(labels: np.ndarray) -> float:
        return float(geometry.angular_error(predicted, labels).mean())

    slips = {
        "yaw were negated (+yaw is towards image left)": gaze * [1, -1],
        "pitch were negated (+pitch is up)": gaze * [-1, 1],
        "signs were both negated (+pitch is up, and +yaw is towards image left)": -gaze,
        "pitch and yaw were swapped": gaze[:, ::-1],
    }
    given, slip = error(gaze), min(slips, key=lambda name: error(slips[name]))
    targets = len(np.unique(np.round(gaze / _SAME_TARGET), axis=0))
    # One sample's own error can favour a wrong sign by several degrees.
    if error(slips[slip]) < min(0.7 * given, given - 2 - 8 / targets**0.5):
        raise GazeError(
            f"These labels are {given:.0f} degrees from the model's answers, and would be "
            f"{error(slips[slip]):.0f} if their {slip}. Correct them."
        )
    if given > 25:
        raise GazeError(
            f"These labels are {given:.0f} degrees from the model's answers, which is too far for "
            "one person's bias. Check their unit, and that each belongs to its picture."
        )
