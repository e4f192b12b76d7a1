"""Averaged scalars and pictures, written to metrics.jsonl and TensorBoard."""

import json
from typing import Any

import numpy as np
from clu import metrics
from tensorboardX import SummaryWriter

from gazejax.workdir import Workdir


class Logs:
    """Entries after step `start` belong to work that a restart lost, and are dropped."""

    def __init__(self, workdir: Workdir, start: int):
        self._file = workdir.metrics_file
        kept = [entry for entry in workdir.metrics() if entry["step"] <= start]
        self._tensorboard = SummaryWriter(str(workdir.path / "tensorboard"), purge_step=start + 1)
        self._averages: dict[str, metrics.Average] = {}
        workdir.write_bytes(self._file.name, "".join(map(_line, kept)).encode())

    def add(self, scalars: dict[str, metrics.Average]) -> None:
        for name, value in scalars.items():
            earlier = self._averages.get(name)
            self._averages[name] = value if earlier is None else earlier.merge(value)

    def write(
        self, step: int, extra: dict[str, float], pictures: dict[str, np.ndarray]
    ) -> dict[str, float]:
        """Writes and returns the averages since the last call, with `extra`."""
        scalars = {name: float(value.compute()) for name, value in self._averages.items()} | extra
        self._averages = {}
        with self._file.open("a") as file:
            file.write(_line({"step": step, **scalars}))
        for name, value in scalars.items():
            self._tensorboard.add_scalar(name, value, step)
        for name, row in pictures.items():
            self._tensorboard.add_image(name, np.hstack(list(row)), step, dataformats="HWC")
        return scalars

    def close(self) -> None:
        self._tensorboard.close()


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"
