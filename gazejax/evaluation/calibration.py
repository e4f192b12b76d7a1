"""Corrects a model for one person, from a few of that person's labelled images."""

import dataclasses
from typing import Any

import numpy as np

from gazejax import geometry
from gazejax.data import splits
from gazejax.errors import GazeError
from gazejax.evaluation.protocol import Protocol

MOST_SAMPLES = 9
# How much an offset and a gain vary between people, over the variance of one image's error. They
# keep a single noisy sample from moving the estimate all the way.
_PRIOR = np.array([0.3, 15.0])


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
        terms, errors = _terms(predicted.mT), _wrapped(gaze - predicted).mT[..., None]
        precision = terms.mT @ terms + np.diag(1 / _PRIOR)
        return cls(np.linalg.solve(precision, terms.mT @ errors)[..., 0])

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        """(..., N, 2) -> (..., N, 2)."""
        corrections = (_terms(predicted) * self.coefficients[..., None, :, :]).sum(-1)
        return _wrapped(predicted + corrections)


def measure(protocol: Protocol, predictions: np.ndarray, draws: int, seed: int) -> dict[str, Any]:
    """The test people's error after 0 to 9 samples each, from (1 or draws, N, 2) predictions.

    A draw sets nine of a person's images aside, and every count is scored on the same rest.
    """
    gaze, subjects = (protocol.dataset.index[field][protocol.test] for field in ("gaze", "subject"))
    predictions = np.broadcast_to(predictions, (draws, *gaze.shape))
    errors, calibrated = [], []
    for person in protocol.dataset.subjects(protocol.test):
        own = np.flatnonzero(subjects == person)
        if len(own) <= MOST_SAMPLES:
            continue
        # Each person has a seed, or all would be calibrated on the same targets.
        order = own[splits.draw_shots(len(own), len(own), seed * len(gaze) + own[0], draws)]
        predicted, labels = np.take_along_axis(predictions, order[..., None], 1), gaze[order]
        fits = (Calibration.fit(predicted[:, :k], labels[:, :k]) for k in range(MOST_SAMPLES + 1))
        rest, truth = predicted[:, MOST_SAMPLES:], labels[:, MOST_SAMPLES:]
        errors.append([geometry.angular_error(fit(rest), truth) for fit in fits])
        calibrated.append(person)
    if not calibrated:
        raise GazeError(f"No test subject has more than {MOST_SAMPLES} labelled images.")
    by_draw = np.concatenate(errors, -1).mean(-1)
    rows = [
        {"samples": k, "error_deg": float(e.mean()), "error_std_deg": float(e.std())}
        for k, e in enumerate(by_draw)
    ]
    return {"calibration": rows, "calibrated_subjects": calibrated}


def summary(result: dict[str, Any]) -> str:
    lines = [f"Calibrated for each of {len(result['calibrated_subjects'])} unseen people:"]
    lines += [
        f"  {row['samples']} sample(s): {row['error_deg']:.2f} ± {row['error_std_deg']:.2f} degrees"
        for row in result["calibration"]
    ]
    return "\n".join(lines)
