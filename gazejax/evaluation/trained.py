"""Scores the head that a supervised or fine-tuned run trained."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from gazejax import checkpoints
from gazejax.errors import GazeError
from gazejax.evaluation.protocol import Protocol
from gazejax.methods.supervised import Supervised
from gazejax.workdir import Workdir


def apply_head(workdir: Workdir, features: np.ndarray) -> np.ndarray:
    method = checkpoints.load_method(workdir)
    assert isinstance(method, Supervised)
    return np.asarray(method.gaze(jnp.asarray(features)))


def predictions(protocol: Protocol) -> np.ndarray:
    """(1, test rows, 2): one draw, as a probe has many."""
    if not protocol.workdir.run["supervised"]:
        raise GazeError(f"{protocol.workdir.path} trained no gaze head. Use `gazejax probe`.")
    return apply_head(protocol.workdir, protocol.features(protocol.test))[None]


def evaluate(protocol: Protocol) -> dict[str, Any]:
    run, seed = protocol.workdir.run, protocol.workdir.config.seed
    result = protocol.result(predictions(protocol), run["train_subjects"])
    return result | {"shots": run["train_images"], "draws": 1, "seed": seed, "head": "trained"}
