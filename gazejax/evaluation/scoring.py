"""Scores a run by the head that it trained, or by a probe if it trained none."""

from typing import Any

import numpy as np

from gazejax.evaluation import fitted
from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Protocol


def by_own_head(protocol: Protocol) -> tuple[dict[str, Any], np.ndarray]:
    workdir = protocol.workdir
    own = fitted.own(workdir)
    predictions = own.head.gaze_of(protocol.features, protocol.test)
    result = protocol.result(predictions, workdir.run["train_subjects"])
    how = {"shots": own.labels, "draws": 1, "seed": workdir.config.seed, "head": "trained"}
    return result | how, predictions


def score(protocol: Protocol, probe: Probe) -> tuple[dict[str, Any], np.ndarray]:
    """The result, and the (draws, test rows, 2) predictions behind it."""
    return by_own_head(protocol) if protocol.workdir.run["supervised"] else probe.score(protocol)
