"""Averaged scalars and pictures, written to metrics.jsonl and TensorBoard."""

import json
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from clu import metrics
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from gazejax.data.views import Batch
from gazejax.runs.workdir import Workdir


class Averages:
    def __init__(self) -> None:
        self._sums: dict[str, metrics.Average] = {}

    def add(self, scalars: dict[str, metrics.Average]) -> None:
        for name, value in scalars.items():
            earlier = self._sums.get(name)
            self._sums[name] = value if earlier is None else earlier.merge(value)

    def pop(self) -> dict[str, float]:
        """The averages since the last call."""
        sums, self._sums = self._sums, {}
        return {name: float(value.compute()) for name, value in sums.items()}


class Meter:
    """The speed of the steps since a restart, and the share of that time spent on input."""

    def __init__(self, batch_size: int):
        self._batch_size = batch_size
        self.restart()

    def restart(self) -> None:
        self._steps, self._waited, self._since = 0, 0.0, time.perf_counter()

    def take(self, batches: Iterator[Batch], steps: int) -> Batch:
        """The next batch, which holds that many steps."""
        asked = time.perf_counter()
        batch = next(batches)
        self._steps += steps
        self._waited += time.perf_counter() - asked
        return batch

    def read(self) -> dict[str, float]:
        seconds = time.perf_counter() - self._since
        values = {
            "samples_per_second": self._steps * self._batch_size / seconds,
            "input_wait": self._waited / seconds,
        }
        peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
        return values | ({"peak_device_gb": peak / 1e9} if peak else {})


class Logs:
    """Entries after step `start` belong to work that a restart lost, and are dropped."""

    def __init__(self, workdir: Workdir, start: int):
        self._workdir, self._file = workdir, workdir.metrics_file
        kept = [entry for entry in workdir.metrics() if entry["step"] <= start]
        workdir.write_bytes(self._file.name, "".join(map(_line, kept)).encode())
        self._unwritten = ""
        folder = workdir.path / "tensorboard"
        folder.mkdir(exist_ok=True)
        # SummaryWriter's thread dies on a full disk, and its next call then never returns.
        self._events = EventsWriter(str(folder / "events"))
        self._event(start + 1, session_log=SessionLog(status=SessionLog.START))

    def _event(self, step: int, **content: Any) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))

    def write(self, step: int, scalars: dict[str, float], pictures: dict[str, np.ndarray]) -> None:
        self._unwritten += _line({"step": step, **scalars})
        for name, value in scalars.items():
            self._event(step, summary=summary.scalar(name, value))
        for name, row in pictures.items():
            picture = summary.image(name, np.hstack(list(row)), dataformats="HWC")
            self._event(step, summary=picture)
            png = picture.value[0].image.encoded_image_string
            self._workdir.write_bytes(f"pictures/{name}.png", png)
        if not self._workdir.remote:
            self.flush()

    def flush(self) -> None:
        """A bucket cannot append, so there the files are uploaded whole, with each checkpoint."""
        text, self._unwritten = self._unwritten, ""
        if self._workdir.remote:
            self._file.write_text(self._file.read_text() + text)
        else:
            with self._file.open("a") as file:
                file.write(text)
        self._events.flush()

    def close(self) -> None:
        self._events.close()


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"
