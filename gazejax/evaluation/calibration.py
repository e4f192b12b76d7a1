"""Measures what calibrating for each test person gains."""

from typing import Any

import numpy as np

from gazejax import geometry
from gazejax.data import splits
from gazejax.errors import GazeError
from gazejax.evaluation.protocol import Evaluation
from gazejax.readout.calibration import Calibration

MOST_SAMPLES = 9


def measure(
    evaluation: Evaluation, predictions: np.ndarray, draws: int, seed: int
) -> dict[str, Any]:
    """The test people's error after 0 to 9 samples each, from (1 or draws, N, 2) predictions.

    A draw sets nine of a person's images aside, and every count is scored on the same rest.
    """
    gaze, subjects = (
        evaluation.dataset.index[field][evaluation.test] for field in ("gaze", "subject")
    )
    predictions = np.broadcast_to(predictions, (draws, *gaze.shape))
    errors, calibrated = [], []
    for person in evaluation.dataset.subjects(evaluation.test):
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
