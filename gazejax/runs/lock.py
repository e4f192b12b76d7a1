"""Keeps a second job out of a work directory that is in use."""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from gazejax.errors import GazeError
from gazejax.parallel import cluster
from gazejax.runs.workdir import Workdir

RENEW_SECONDS = 5.0


@contextlib.contextmanager
def exclusive(workdir: Workdir) -> Iterator[None]:
    """Holds the directory for this job. However the job ends, it leaves nothing to clean up."""
    with contextlib.ExitStack() as held:
        if cluster.is_lead():
            workdir.path.mkdir(parents=True, exist_ok=True)
            file = workdir.path / ".lock"
            if workdir.remote or not held.enter_context(_file_lock(file)):
                held.enter_context(_lease(file))
        cluster.barrier()
        yield


def _owner() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _in_use(file: epath.Path) -> GazeError:
    owner = file.read_text().partition("\n")[0]
    return GazeError(
        f"{file.parent} is in use by another job ({owner}). Stop it, or use another --workdir."
    )


@contextlib.contextmanager
def _file_lock(file: epath.Path) -> Iterator[bool]:
    """Yields whether the file system has locks. Some clusters are mounted without them."""
    lock = filelock.FileLock(file, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(file) from None
    except (OSError, NotImplementedError):
        yield False
        return
    try:
        file.write_text(_owner())
        yield True
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(file: epath.Path) -> Iterator[None]:
    """A file that its holder keeps rewriting. One that stops changing was a dead job's."""

    def expect_unchanged(text: str, seconds: float) -> None:
        time.sleep(seconds)
        if file.exists() and file.read_text() != text:
            raise _in_use(file)

    def claim() -> str:
        text = f"{_owner()}\n{uuid.uuid4()}\n"
        file.write_text(text)
        return text

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):  # The next renewal may get through.
                claim()

    if file.exists() and (earlier := file.read_text()):
        expect_unchanged(earlier, 3 * RENEW_SECONDS)
    # Of two jobs that start together, the one that wrote last goes on.
    expect_unchanged(claim(), RENEW_SECONDS / 2)
    released, renewer = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        file.unlink(missing_ok=True)
