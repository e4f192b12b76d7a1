"""Several processes as one job. Without `joined`, this process is alone and nothing here waits."""

import contextlib
import functools
import hashlib
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

from gazejax.errors import GazeError

# A process that is silent for this long counts as dead, and the others exit.
HEARTBEAT_SECONDS = 30
P = ParamSpec("P")


@contextlib.contextmanager
def joined(coordinator: str | None, processes: int | None, index: int | None) -> Iterator[None]:
    """Joins the given job. With no coordinator, JAX asks Slurm, Kubernetes or the TPU pod."""
    import jax

    given: dict[str, Any] = {}
    if (coordinator, processes, index) != (None, None, None):
        if coordinator is None or processes is None or index is None:
            raise GazeError("Give all of --coordinator, --num_processes and --process_id, or none.")
        given = {"cluster_detection_method": "deactivate"}
        # Left alone, the coordinator would listen on every interface.
        if coordinator.startswith(("127.", "localhost:")):
            given["coordinator_bind_address"] = coordinator
    # That service would swallow SIGTERM. `training.stopping` serves Ctrl-C and one process too.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator, processes, index, heartbeat_timeout_seconds=HEARTBEAT_SECONDS, **given
        )
    except (ValueError, IndexError) as error:
        raise GazeError(
            f"Could not join a job: {error} Outside Slurm, Kubernetes and TPU pods, give "
            "--coordinator=HOST:PORT, --num_processes and --process_id."
        ) from error
    name = f"gazejax, process {jax.process_index()}"
    try:
        with contextlib.redirect_stdout(sys.stdout if is_lead() else io.StringIO()):
            yield
    except (Exception, KeyboardInterrupt) as error:
        if not isinstance(error, GazeError | OSError | KeyboardInterrupt):
            traceback.print_exc()
            error = GazeError("Failed, or lost another process. The same command resumes.")
        print(f"{name}: {str(error) or 'Interrupted.'}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        # An ordinary exit would wait for the others, which are waiting for this one's next step.
        os._exit(1)


def _place() -> tuple[int, int]:
    # A process that has joined a job has imported JAX. Any other is spared that wait.
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        return 0, 1
    return jax.process_index(), jax.process_count()


def size() -> int:
    return _place()[1]


def index() -> int:
    return _place()[0]


def is_lead() -> bool:
    """Whether this is the one process that writes."""
    return index() == 0


def gather(value: int) -> list[int]:
    """Every process's 32-bit value. It returns once they have all called it."""
    if size() == 1:
        return [value]
    import numpy as np
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(np.int32(value)).tolist()


def barrier() -> None:
    gather(0)


def check_same(value: object, what: str) -> None:
    """Refuses to go on unless every process has this value."""
    digest = int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:3])
    if len(set(gather(digest))) > 1:
        raise GazeError(f"The processes of this job see different {what}.")


@contextlib.contextmanager
def lead_first() -> Iterator[None]:
    """The lead runs the block to its end before the others start it."""
    if not is_lead():
        barrier()
    yield
    if is_lead():
        barrier()


def lead_only(write: Callable[P, None]) -> Callable[P, None]:
    """Makes a function that writes files do nothing on any process but the lead."""

    @functools.wraps(write)
    def on_lead(*args: P.args, **kwargs: P.kwargs) -> None:
        if is_lead():
            write(*args, **kwargs)

    return on_lead
