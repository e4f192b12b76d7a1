"""Where a checkpoint errs, what its features look like, and how it got there."""

from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from gazejax import geometry
from gazejax.evaluation.protocol import Evaluation
from gazejax.runs.run import Run

BIN_DEGREES = 5
TSNE_POINTS, SCATTERED_POINTS = 600, 1500


def error_by_angle(angles: np.ndarray, errors: np.ndarray) -> dict[str, list[float]]:
    """The mean error in bins that are centred on multiples of five degrees."""
    bins = np.round(np.degrees(angles) / BIN_DEGREES) * BIN_DEGREES
    centres, which, counts = np.unique(np.where(bins <= -180, 180, bins), False, True, True)
    means = np.bincount(which, errors) / counts
    return {"degrees": centres.tolist(), "error_deg": means.tolist(), "count": counts.tolist()}


def tsne(evaluation: Evaluation, seed: int) -> dict[str, list[Any]]:
    """A map of some test images' standardised features, with their gaze in degrees."""
    chosen = np.random.default_rng(seed).permutation(len(evaluation.test))[:TSNE_POINTS]
    rows = evaluation.test[chosen]
    features = evaluation.features(rows)
    if len(rows) < 30 or features.shape[1] < 2 or not features.std(0).any():
        return {"points": [], "gaze_deg": []}
    features = (features - features.mean(0)) / (features.std(0) + 1e-6)
    method = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=seed)
    points = method.fit_transform(features)
    gaze = np.degrees(evaluation.dataset.index["gaze"][rows])
    return {"points": points.tolist(), "gaze_deg": gaze.tolist()}


def curves(run: Run) -> dict[str, list[list[float]]]:
    logged = run.workdir.metrics()
    return {
        name: [[entry["step"], entry[name]] for entry in logged if name in entry]
        for name in ("loss", "mse", "online_error_deg")
    }


def analyze(
    evaluation: Evaluation, result: dict[str, Any], predictions: np.ndarray
) -> dict[str, Any]:
    """A result of `scoring.score` with its breakdowns."""
    index, test = evaluation.dataset.index, evaluation.test
    errors = geometry.angular_error(predictions, index["gaze"][test]).mean(0)
    by_angle = {}
    for field in ("gaze", "head_pose"):
        known = index[f"has_{field}"][test]
        for axis, angle in enumerate(("pitch", "yaw") if known.any() else ()):
            by_angle[f"{field}_{angle}"] = error_by_angle(
                index[field][test[known], axis], errors[known]
            )
    shown = np.random.default_rng(0).permutation(len(test))[:SCATTERED_POINTS]
    angles = {"label_deg": index["gaze"][test[shown]], "predicted_deg": predictions[0, shown]}
    return result | {
        "predicted_against_true": {name: np.degrees(v).tolist() for name, v in angles.items()},
        "error_by_angle": by_angle,
        "curves": curves(evaluation.run),
        "tsne": tsne(evaluation, result["seed"]),
    }
