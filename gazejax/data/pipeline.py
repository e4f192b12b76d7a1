"""The grain pipeline: each step's rows, this process's share of them, decoded, on the devices."""

import contextlib
import functools
import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gazejax.data.loader import Loader

if TYPE_CHECKING:  # Worker processes import this module, and have no use for JAX.
    from gazejax.parallel.mesh import Devices

# Starting worker processes takes about as long as decoding this many faces without them.
_WORTH_WORKERS = 50_000
_SHARED_MEMORY = "/dev/shm"
_MOST_THREADS, _MOST_WORKERS = 16, 32


def cores() -> int:
    """The cores that this process may use, which a scheduler may have narrowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(wanted: int | None, faces: int, devices: "Devices") -> int:
    """How many processes decode. By default none on a CPU, whose cores the model needs."""
    if wanted is not None:
        return wanted
    if devices.platform == "cpu" or faces < _WORTH_WORKERS:
        return 0
    return min(cores() - 1, _MOST_WORKERS)


@contextlib.contextmanager
def batches(
    rows_of_step: Any,
    loader: Loader,
    devices: "Devices",
    steps: slice = slice(None),
    workers: int = 0,
) -> Iterator[Iterator[dict[str, Any]]]:
    """Global batches on the devices, read ahead by `workers` processes, or else by threads.

    `rows_of_step[k]` is batch k's rows: a `Sampler`, which has shuffled them, or an array. Whole
    batches go through grain, since its cost for each element would rival a face's decoding.
    """
    import grain  # It imports JAX, which a probe of cached features does not need.

    share = devices.own_share(np.arange(len(rows_of_step[0])))
    workers = min(workers, _room_for_workers(len(share) * math.prod(loader.faces.size) * 3))
    threads = 1 if workers else min(cores(), _MOST_THREADS)
    dataset = (
        grain.MapDataset.source(rows_of_step)
        .slice(steps)
        .map(functools.partial(np.take, indices=share))
        .map(loader)
        .to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1))
        .mp_prefetch(grain.MultiprocessingOptions(workers, 2), worker_init_fn=_start_worker)
    )
    on_devices = grain.experimental.ThreadPrefetchIterDataset(
        dataset.map(lambda own: devices.shard(own)), prefetch_buffer_size=2
    )
    with contextlib.closing(iter(on_devices)) as iterator:
        yield iterator


def _room_for_workers(batch_bytes: int) -> int:
    """Workers pass on their batches in shared memory, of which a container may have very little."""
    if not os.path.isdir(_SHARED_MEMORY):
        return sys.maxsize
    # Other processes of the job may need as much on this host.
    return shutil.disk_usage(_SHARED_MEMORY).free // (8 * batch_bytes)


def _start_worker(worker: int, workers: int) -> None:
    cv2.setNumThreads(1)
    # The trainer needs a few more batches to stop cleanly. If it is killed, its workers go too.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
