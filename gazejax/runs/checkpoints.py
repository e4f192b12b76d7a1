"""Orbax checkpoints. Each holds flat dictionaries of arrays: `model` and `optimizer`.

Orbax saves them in the background, each host its own shards, and keeps the newest three. Each
process reads them whole, so any mesh reads any checkpoint.
"""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from etils import epath
from orbax.checkpoint import v1 as ocp

from gazejax.errors import GazeError, retried
from gazejax.media import paths
from gazejax.methods import base
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.parallel import cluster
from gazejax.runs.run import Run

KEPT = 3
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


def _checksum(part: Arrays) -> int:
    """Orbax notices a short file, but not a changed byte."""
    checksum = 0
    for name in sorted(part):
        checksum = zlib.crc32(np.ascontiguousarray(part[name]).data, checksum)
    return checksum


class Writer:
    """Saves one checkpoint at a time. Every process of a job must make the same calls.

    A save's failure is raised, as an OSError, by a later call.
    """

    def __init__(self, run: Run):
        self._seen_subjects = run.seen_subjects
        self._checkpointer = ocp.training.Checkpointer(
            run.checkpoints.path,
            preservation_policy=ocp.training.preservation_policies.LatestN(KEPT),
            cleanup_tmp_directories=True,
            # The older checkpoints' files are not read, so their damage cannot stop a run.
            lightweight_initialize=True,
        )

    def save(self, step: int, parts: dict[str, Arrays], whole: dict[str, Arrays] | None) -> None:
        """`parts` are on the devices. `whole` is the lead's copy of them, for the checksums."""
        checksums = {name: _checksum(part) for name, part in (whole or {}).items()}
        metadata: Any = {"seen_subjects": self._seen_subjects, "checksums": checksums}
        # The next step reuses these buffers, of which a CPU's save would hold mere views.
        parts = jax.tree.map(lambda x: jax.device_put(x, x.sharding, may_alias=False), parts)
        with _as_os_error():
            self._checkpointer.wait()
            self._checkpointer.save_checkpointables_async(
                step, parts, force=True, custom_metadata=metadata
            )

    def check(self) -> None:
        """Raises a finished save's failure, without waiting for one that is under way."""
        with _as_os_error():
            if not self._checkpointer.is_saving_in_progress():
                self._checkpointer.wait()

    def close(self) -> None:
        with _as_os_error():
            self._checkpointer.close()


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(_cause(error)) from error


def _cause(error: Exception) -> str:
    """The message without TensorStore's bracketed dump of its settings."""
    return str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0][:600]


def load(run: Run, step: int, names: list[str]) -> dict[str, Arrays]:
    """The parts of these names, as NumPy arrays."""
    path = run.checkpoints.path / str(step)

    def read() -> dict[str, Arrays]:
        with _alone():
            described = ocp.checkpointables_metadata(path)
            shapes = {name: described.metadata.get(name) for name in names}
            if not all(isinstance(part, dict) for part in shapes.values()):
                raise Damaged("the list of its arrays cannot be read")
            parts = ocp.load_checkpointables(
                path, jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
            )
        stamped: Any = described.custom_metadata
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


def _newest_model(run: Run) -> Arrays:
    try:
        return load(run, run.checkpoints.newest(), ["model"])["model"]
    except Damaged as error:
        raise Damaged(
            f"{error}\nRerun the training command, which goes on from the checkpoint before it."
        ) from error


def encoder_arrays(run: Run) -> Arrays:
    """The newest checkpoint's encoder. This needs none of the training method's code."""
    return arrays.within("encoder", _newest_model(run))


def load_method(run: Run) -> base.Method:
    """The newest checkpoint's whole model, ready for inference."""
    method = arrays.bind(base.abstract(run.config, run.face_size), _newest_model(run))
    method.eval()
    return method
