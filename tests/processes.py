"""Starts real processes of the tiny `gazejax`, on this machine's loopback only."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gazejax.models import arrays
from gazejax.runs import checkpoints
from gazejax.runs.checkpoint_folder import CheckpointFolder
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir


class Process(subprocess.Popen):
    def __init__(self, *arguments, devices=1):
        self.files = [tempfile.TemporaryFile("a+") for _ in "ab"]  # noqa: SIM115
        super().__init__(
            [sys.executable, Path(__file__).with_name("tiny.py"), *arguments],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=self.files[0],
            stderr=self.files[1],
        )

    def text(self, stream):
        self.files[stream - 1].seek(0)
        return self.files[stream - 1].read()

    def ends_with(self, status, seconds=240):
        assert self.wait(seconds) == status, self.text(2)

    def until(self, condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert self.poll() is None and time.monotonic() < deadline, self.text(2)
            time.sleep(0.002)

    def __exit__(self, *_):
        self.kill()
        self.wait()


def coordinator():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def two_hosts(*arguments):
    shared = [*arguments, f"--coordinator={coordinator()}", "--num_processes=2"]
    with Process(*shared, "--process_id=0") as lead, Process(*shared, "--process_id=1") as other:
        yield lead, other


def steps_in(workdir):
    return CheckpointFolder(Workdir(workdir)).steps()


def newest(workdir):
    return max(steps_in(workdir), default=-1)


def weights(workdir):
    return arrays.of(checkpoints.load_method(Run.open(workdir)))


def assert_close_runs(workdir, reference, tolerance):
    """Equal losses at every logged step, which other samples would not give, and equal weights."""
    losses = [{e["step"]: e["loss"] for e in Workdir(w).metrics()} for w in (workdir, reference)]
    assert losses[0].keys() == losses[1].keys()
    np.testing.assert_allclose(*(list(curve.values()) for curve in losses), rtol=tolerance)
    got, expected = (np.hstack([*map(np.ravel, weights(w).values())]) for w in (workdir, reference))
    assert np.linalg.norm(got - expected) < tolerance * np.linalg.norm(expected)
