"""Scores a run by the head that it trained, or by a probe if it trained none."""

from typing import Any

import numpy as np

from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Evaluation
from gazejax.readout import fitted


def by_own_head(evaluation: Evaluation) -> tuple[dict[str, Any], np.ndarray]:
    run = evaluation.run
    own = fitted.own(run)
    predictions = own.head.gaze_of(evaluation.features, evaluation.test)
    result = evaluation.result(predictions, run.train_subjects)
    how = {"shots": own.labels, "draws": 1, "seed": run.config.seed, "head": "trained"}
    return result | how, predictions


def score(evaluation: Evaluation, probe: Probe) -> tuple[dict[str, Any], np.ndarray]:
    """The result, and the (draws, test rows, 2) predictions behind it."""
    return by_own_head(evaluation) if evaluation.run.supervised else probe.score(evaluation)
