"""Scores the head that a supervised or fine-tuned run trained."""

from typing import Any

import numpy as np

from gazejax import checkpoints
from gazejax.errors import GazeError
from gazejax.evaluation.protocol import Protocol
from gazejax.methods.supervised import Supervised


def predictions(protocol: Protocol) -> np.ndarray:
    """(1, test rows, 2): one draw, as a probe has many."""
    method = checkpoints.load_method(protocol.workdir)
    if not isinstance(method, Supervised):
        raise GazeError(f"{protocol.workdir.path} trained no gaze head. Use `gazejax probe`.")
    return np.asarray(method.gaze(protocol.features(protocol.test)))[None]


def evaluate(protocol: Protocol) -> dict[str, Any]:
    run, seed = protocol.workdir.run, protocol.workdir.config.seed
    result = protocol.result(predictions(protocol), run["train_subjects"])
    return result | {"shots": run["train_images"], "draws": 1, "seed": seed, "head": "trained"}
