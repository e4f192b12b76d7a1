"""Turns SIGTERM or Ctrl-C, on any process, into one step at which all of them stop."""

import signal
import threading

import jax
import numpy as np

from gazejax.data.views import Batch
from gazejax.parallel import cluster
from gazejax.parallel.mesh import Devices


class StopRequests:
    def __init__(self, devices: Devices):
        self._devices, self._received = devices, 0
        self._agreed = 0
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if in_main else ()
        self._before = {number: signal.signal(number, self._receive) for number in numbers}

    def _receive(self, number: int, _: object) -> None:
        self._received = number

    def vote(self, steps: int) -> Batch:
        """Rides with the batch, so that agreeing takes no program or wait of its own."""
        if cluster.size() == 1:
            return {}
        own = np.full(len(self._devices.mesh.local_devices), self._received, np.int32)
        if steps == 1:
            return self._devices.shard({"signal": own})
        stacked = np.tile(own, (steps, 1))
        return jax.make_array_from_process_local_data(self._devices.stacked, {"signal": stacked})

    def count(self, outcome: int) -> None:
        self._agreed = self._agreed or outcome

    @property
    def number(self) -> int:
        """The signal to stop for, or 0. It is the same on every process."""
        return self._received if cluster.size() == 1 else self._agreed

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
