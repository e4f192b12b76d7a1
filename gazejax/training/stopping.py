"""Turns SIGTERM or Ctrl-C, on any process, into one step at which all of them stop."""

import signal
import threading

import numpy as np

from gazejax import cluster
from gazejax.data.views import Batch
from gazejax.training.mesh import Mesh


class StopRequests:
    def __init__(self, mesh: Mesh):
        self._mesh, self._received = mesh, 0
        self._agreed = 0
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if in_main else ()
        self._before = {number: signal.signal(number, self._receive) for number in numbers}

    def _receive(self, number: int, _: object) -> None:
        self._received = number

    def vote(self) -> Batch:
        """Rides with the batch, so that agreeing takes no program or wait of its own."""
        if cluster.size() == 1:
            return {}
        own = np.full(len(self._mesh.mesh.local_devices), self._received, np.int32)
        return self._mesh.shard({"signal": own})

    def count(self, outcome: int) -> None:
        self._agreed = self._agreed or outcome

    @property
    def number(self) -> int:
        """The signal to stop for, or 0. It is the same on every process."""
        return self._received if cluster.size() == 1 else self._agreed

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
