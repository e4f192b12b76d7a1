"""Where a run's batches come from: the devices' own memory, or a stream of decoded records."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from gazejax.data import pipeline
from gazejax.data.cache import FaceCache
from gazejax.data.loader import Loader
from gazejax.data.sampler import Sampler
from gazejax.data.views import Batch
from gazejax.models import kernels
from gazejax.parallel.mesh import AXES, Devices
from gazejax.training.schedule import Schedule

# The share of an accelerator's memory that the training images may take.
_MEMORY_SHARE = 0.25
# A dispatch takes about this many pixels a device. Below that, an accelerator waits for the host.
_PIXELS_A_DISPATCH, _MOST_STEPS = 2**24, 50
# Each device's rows are decoded this many at a time.
_UPLOADED_AT_ONCE = 256


class Streamed:
    """Batches that the host decodes while the devices train."""

    steps_per_dispatch = 1

    def __init__(self, sampler: Sampler, loader: Loader, devices: Devices, workers: int):
        self._sampler, self._loader = sampler, loader
        self._devices, self._workers = devices, workers

    def batches(
        self, start: int, stop: int, spans: Iterable[range]
    ) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        """One batch for each step from `start` to `stop`."""
        steps = slice(start, stop)
        return pipeline.batches(self._sampler, self._loader, self._devices, steps, self._workers)


class Resident:
    """The training rows, decoded once and split over the devices, which gather each batch."""

    def __init__(
        self, sampler: Sampler, loader: Loader, devices: Devices, workers: int, steps: int
    ):
        self._sampler, self._loader = sampler, loader
        self._devices, self._workers = devices, workers
        self._rows, self.steps_per_dispatch = np.unique(sampler.rows), steps

    @contextlib.contextmanager
    def batches(self, start: int, stop: int, spans: Iterable[range]) -> Iterator[Iterator[Batch]]:
        """One batch for each span of steps. A span of several has them along a first axis."""
        table, mesh = self._upload(), self._devices.mesh

        def gathered(span: range) -> Batch:
            rows = np.stack([self._sampler[step] for step in span])
            positions = np.searchsorted(self._rows, rows if len(span) > 1 else rows[0])
            return _gather(table, positions.astype(np.int32), mesh)

        yield map(gathered, spans)

    def _upload(self) -> Batch:
        """Each field as (chunks, chunk, ...), with the second axis split over the devices."""
        devices = self._devices
        chunk = devices.size * min(_UPLOADED_AT_ONCE, math.ceil(len(self._rows) / devices.size))
        chunks = np.resize(self._rows, (math.ceil(len(self._rows) / chunk), chunk))
        table = {
            name: jnp.zeros((*chunks.shape, *value.shape[1:]), value.dtype, device=devices.stacked)
            for name, value in self._loader(self._rows[:1]).items()
        }
        with pipeline.batches(chunks, self._loader, devices, workers=self._workers) as decoded:
            for number, batch in enumerate(decoded):
                table = _store(table, number, batch)
        return table


Feed = Streamed | Resident


@functools.partial(jax.jit, donate_argnums=0)
def _store(table: Batch, number: int, batch: Batch) -> Batch:
    return {
        name: jax.lax.dynamic_update_index_in_dim(values, batch[name], number, 0)
        for name, values in table.items()
    }


@functools.partial(jax.jit, static_argnums=2)
def _gather(table: Batch, positions: jax.Array, mesh: jax.sharding.Mesh) -> Batch:
    """The rows at (..., B) positions, with B split over the devices.

    Each device picks the rows that it holds and zeros for the rest, so their sum is the batch.
    """

    def on_device(own: Batch, positions: jax.Array) -> Batch:
        held = own["face"].shape[1]
        chunk, place = jnp.divmod(positions, held * mesh.size)
        is_own = place // held == jax.lax.axis_index(AXES)

        def share(values: jax.Array) -> jax.Array:
            picked = values[chunk, place % held]
            picked = jnp.where(is_own.reshape(is_own.shape + (1,) * (values.ndim - 2)), picked, 0)
            return jax.lax.psum_scatter(
                picked, AXES, scatter_dimension=positions.ndim - 1, tiled=True
            )

        return jax.tree.map(share, own)

    batched = jax.P(None, AXES) if positions.ndim > 1 else jax.P(AXES)
    gather = jax.shard_map(
        on_device, mesh=mesh, in_specs=(jax.P(None, AXES), jax.P()), out_specs=batched
    )
    return gather(table, positions)


def create(
    data: ConfigDict, sampler: Sampler, loader: Loader, devices: Devices, schedule: Schedule
) -> Feed:
    """The feed for a config's `data` section: resident, if the rows fit and all will be read."""
    rows, size = np.unique(sampler.rows), loader.faces.size
    samples = schedule.steps * sampler.batch_size
    if devices.platform == "cpu" or not data.cache_gb:
        room = data.cache_gb * 2**30
    else:
        room = _MEMORY_SHARE * kernels.hardware().memory * devices.size
    row_bytes = sum(value.nbytes for value in loader(rows[:1]).values())
    if len(rows) * row_bytes > room or samples < len(rows):
        loader.faces.cache = FaceCache(rows, size, data.cache_gb * 2**30)
        return Streamed(
            sampler, loader, devices, pipeline.worker_count(data.workers, samples, devices)
        )
    steps = schedule.steps_per_dispatch
    if not steps:
        pixels = sampler.batch_size * size[0] * size[1] // devices.size
        most = 1 if devices.platform == "cpu" else min(_PIXELS_A_DISPATCH // pixels, _MOST_STEPS)
        steps = max(k for k in range(1, max(most, 1) + 1) if schedule.log_every % k == 0)
    workers = pipeline.worker_count(data.workers, len(rows), devices)
    return Resident(sampler, loader, devices, workers, steps)
