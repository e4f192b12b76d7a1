"""Orbax checkpoints. Each holds flat dictionaries of arrays: `model` and `optimizer`.

The lead writes them whole, and each process reads them whole. The models are small enough, and so
no save waits on a dead host, and any mesh reads any checkpoint.
"""

import concurrent.futures
import contextlib
import zlib
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as v0
from etils import epath
from orbax.checkpoint import v1 as ocp

from gazejax import cluster
from gazejax.errors import GazeError
from gazejax.methods import base
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.workdir import Workdir

KEPT = 3
_UNFINISHED = "*.orbax-checkpoint-tmp*"


class Unreadable(GazeError):
    """A checkpoint that is truncated, corrupt or out of reach."""


def _alone() -> Any:
    """An Orbax context in which this process waits for no other."""
    context = ocp.Context()
    context.multiprocessing.primary_host = cluster.index()
    context.multiprocessing.active_processes = {cluster.index()}
    return context


def _save_alone(path: epath.Path, parts: dict[str, Arrays], metadata: dict[str, Any]) -> None:
    # The v1 save calls on every process, whichever are active.
    alone = _alone().multiprocessing.v0()
    part = v0.PyTreeCheckpointHandler(use_zarr3=True, multiprocessing_options=alone)
    handler = v0.CompositeCheckpointHandler(
        composite_options=v0.CompositeOptions(multiprocessing_options=alone),
        handler_registry=v0.handlers.create_default_handler_registry(**dict.fromkeys(parts, part)),
    )
    arguments = v0.args.Composite(**{name: v0.args.PyTreeSave(p) for name, p in parts.items()})
    with v0.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(path, args=arguments, force=True, custom_metadata=metadata)


def _checksum(part: Arrays) -> int:
    """Orbax notices a short file, but not a changed byte."""
    checksum = 0
    for name in sorted(part):
        checksum = zlib.crc32(np.ascontiguousarray(part[name]).data, checksum)
    return checksum


class Writer:
    """Saves in the background, one at a time. A failure is raised by the next call."""

    def __init__(self, workdir: Workdir):
        self._workdir = workdir
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._pending: concurrent.futures.Future[None] | None = None

    def save(self, step: int, parts: dict[str, Arrays]) -> None:
        self._wait()
        self._pending = self._thread.submit(self._write, step, parts)

    def check(self) -> None:
        """Raises a finished save's failure, without waiting for one that is under way."""
        if self._pending and self._pending.done():
            self._wait()

    def close(self) -> None:
        self._thread.shutdown()
        self._wait()

    def _wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _write(self, step: int, parts: dict[str, Arrays]) -> None:
        folder = self._workdir.checkpoints
        metadata = {
            "seen_subjects": self._workdir.run["seen_subjects"],
            "checksums": {name: _checksum(part) for name, part in parts.items()},
        }
        self._remove_unfinished()
        try:
            _save_alone(folder / str(step), parts, metadata)
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            self._remove_unfinished()
            raise OSError(_cause(error)) from error
        for old in self._workdir.steps()[:-KEPT]:
            (folder / str(old)).rmtree()

    def _remove_unfinished(self) -> None:
        for folder in self._workdir.checkpoints.glob(_UNFINISHED):
            # A failed save's threads may still be writing there. The next save tries again.
            with contextlib.suppress(OSError):
                folder.rmtree()


def _cause(error: Exception) -> str:
    """The message without TensorStore's bracketed dump of its settings."""
    return str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0][:600]


def load(workdir: Workdir, step: int, like: dict[str, Arrays]) -> dict[str, Arrays]:
    """The parts that `like` names, as NumPy arrays."""
    path = workdir.checkpoints / str(step)
    abstract = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
    try:
        with _alone():
            parts = ocp.load_checkpointables(path, abstract)
            stamped: Any = ocp.checkpointables_metadata(path).custom_metadata
        # Checkpoints of release 0.1.0 have no checksums.
        for name, checksum in stamped.get("checksums", {}).items():
            if name in parts and _checksum(parts[name]) != checksum:
                raise ValueError(f"its {name} does not match its checksum")
    except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file.
        raise Unreadable(f"Cannot read the checkpoint {path}: {_cause(error)}.") from error
    return parts


def load_method(workdir: Workdir) -> base.Method:
    """The newest checkpoint's model, ready for inference, whatever devices wrote it."""
    method = base.abstract(workdir.config, workdir.face_size)
    try:
        parts = load(workdir, workdir.final_step(), {"model": arrays.of(method)})
    except Unreadable as error:
        raise Unreadable(
            f"{error}\nRerun the training command, which goes on from the checkpoint before it."
        ) from error
    method = arrays.bind(method, parts["model"])
    method.eval()
    return method
