"""Orbax checkpoints. Each holds flat dictionaries of arrays: `model` and `optimizer`."""

from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from gazejax.errors import GazeError
from gazejax.methods import base
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.workdir import Workdir

KEPT = 3


class Writer:
    """Saves in the background. Closing waits for the last save."""

    def __init__(self, workdir: Workdir):
        self._metadata = {"seen_subjects": workdir.run["seen_subjects"]}
        self._checkpointer = ocp.training.Checkpointer(
            workdir.checkpoints,
            preservation_policy=ocp.training.preservation_policies.LatestN(KEPT),
            cleanup_tmp_directories=True,
        )

    def save(self, step: int, parts: dict[str, Arrays]) -> None:
        self._checkpointer.save_checkpointables_async(
            step, parts, force=True, custom_metadata=self._metadata
        )

    def close(self) -> None:
        self._checkpointer.close()


def load(workdir: Workdir, step: int, abstract: dict[str, Arrays]) -> dict[str, Any]:
    """The parts that `abstract` names, each array placed as it is there."""
    path = workdir.checkpoints / str(step)
    try:
        return ocp.load_checkpointables(path, abstract)
    except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file.
        raise GazeError(
            f"Cannot read the checkpoint {path}: {str(error)[:200]}\n"
            "Move that folder away to use the checkpoint before it."
        ) from error


def load_method(workdir: Workdir) -> base.Method:
    """The newest checkpoint's model, ready for inference, whatever devices wrote it."""
    method = base.abstract(workdir.config, workdir.face_size)
    on_host = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), arrays.of(method))
    method = arrays.bind(method, load(workdir, workdir.final_step(), {"model": on_host})["model"])
    method.eval()
    return method
