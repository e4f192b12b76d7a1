"""Orbax checkpoints. Each holds flat dictionaries of arrays: `model` and `optimizer`.

The lead writes them whole, and each process reads them whole. The models are small enough, and so
no save waits on a dead host, and any mesh reads any checkpoint.
"""

import concurrent.futures
import contextlib
import json
import re
import zlib
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as v0
from etils import epath
from orbax.checkpoint import v1 as ocp

from gazejax import cluster, paths
from gazejax.errors import GazeError, retried
from gazejax.methods import base
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.workdir import Workdir

KEPT = 3
_UNFINISHED = "*.orbax-checkpoint-tmp*"
# How TensorStore and the system word a failure that is not the file's own.
_OUT_OF_REACH = re.compile(
    r"UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|UNAUTHENTICATED|ABORTED"
    r"|timed? ?out|os_error_code='(?!2')",
    re.IGNORECASE,
)
# And how they word one that is.
_CORRUPT = re.compile(r"DATA_LOSS|OUT_OF_RANGE|NOT_FOUND|FAILED_PRECONDITION|INVALID_ARGUMENT")


class Unreadable(GazeError):
    """A checkpoint that cannot be read now. It may be sound."""


class Damaged(Unreadable):
    """A checkpoint whose files can be read, and are cut short, altered or missing."""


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

    def read() -> dict[str, Arrays]:
        with _alone():
            parts = ocp.load_checkpointables(path, abstract)
            stamped: Any = ocp.checkpointables_metadata(path).custom_metadata
        # Checkpoints of release 0.1.0 have no checksums.
        for name, checksum in stamped.get("checksums", {}).items():
            if name in parts and _checksum(parts[name]) != checksum:
                raise Damaged(f"its {name} does not match its checksum")
        return parts

    try:
        return retried(read)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        kind = Damaged if _is_damage(error, path) else Unreadable
        raise kind(f"Cannot read the checkpoint {path}: {_cause(error)}.") from error


def _is_damage(error: BaseException, path: epath.Path) -> bool:
    """Whether the fault is in what the files hold, and not in reaching them."""
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    text = " ".join(str(link).replace(str(path), "") for link in chain)
    unreachable = any(
        isinstance(e, OSError) and not isinstance(e, FileNotFoundError) for e in chain
    )
    files = paths.files_in(path)
    if unreachable or _OUT_OF_REACH.search(text) or any(map(paths.read_error, files)):
        return False
    kinds = (Damaged, json.JSONDecodeError, UnicodeDecodeError, FileNotFoundError)
    emptied = any(not file.stat().length for file in files)
    return emptied or bool(_CORRUPT.search(text)) or any(isinstance(e, kinds) for e in chain)


def load_method(workdir: Workdir) -> base.Method:
    """The newest checkpoint's model, ready for inference, whatever devices wrote it."""
    method = base.abstract(workdir.config, workdir.face_size)
    try:
        parts = load(workdir, workdir.final_step(), {"model": arrays.of(method)})
    except Damaged as error:
        raise Damaged(
            f"{error}\nRerun the training command, which goes on from the checkpoint before it."
        ) from error
    method = arrays.bind(method, parts["model"])
    method.eval()
    return method
