"""The device mesh, and how batches and state lie on it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gazejax.errors import GazeError
from gazejax.parallel import cluster

AXES = ("data", "state")
# Splitting a smaller array would cost more in messages than it saves in memory.
SMALLEST_SPLIT = 2**12


def all_devices() -> list[Any]:
    """Those of every process of the job."""
    return jax.devices()


class Devices:
    """A batch is split over all devices. State is copied along `data` and split along `state`.

    The axes are automatic, so BatchNorm and the losses span the global batch with no collectives
    in the code.
    """

    def __init__(self, devices: list[Any] | None = None, state_shards: int = 1):
        devices = devices or all_devices()
        if jax.process_count() != cluster.size():
            raise GazeError("These devices span several hosts. Run with --distributed on each.")
        if len(devices) % state_shards:
            raise GazeError(
                f"mesh.state_shards is {state_shards}, which does not divide "
                f"{len(devices)} devices."
            )
        shape = (len(devices) // state_shards, state_shards)
        if len({getattr(device, "slice_index", 0) for device in devices}) > 1:
            # make_mesh refuses devices with no common interconnect, such as GPUs of many nodes.
            devices = sorted(devices, key=lambda device: (device.process_index, device.id))
            self.mesh = jax.sharding.Mesh(np.reshape(devices, shape), AXES, (AxisType.Auto,) * 2)
        else:
            self.mesh = jax.make_mesh(shape, AXES, (AxisType.Auto,) * 2, devices=devices)
        self.size, self.state_shards = len(devices), state_shards
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.batched = NamedSharding(self.mesh, PartitionSpec(AXES))
        # For several batches along a first axis.
        self.stacked = NamedSharding(self.mesh, PartitionSpec(None, AXES))
        self.platform = devices[0].platform
        self._replicate = jax.jit(lambda tree: tree, out_shardings=self.replicated)

    def replicate(self, tree: Any) -> Any:
        """Arrays on the mesh, whole on every device. Every process must call this."""
        is_whole = all(array.is_fully_replicated for array in jax.tree.leaves(tree))
        return tree if is_whole else self._replicate(tree)

    def check_batch(self, batch_size: int) -> None:
        if batch_size % self.size:
            raise GazeError(f"batch_size {batch_size} does not divide over {self.size} devices.")

    def own_share(self, rows: np.ndarray) -> np.ndarray:
        """The part of a global batch that lies on this process's devices."""
        parts: Any = self.batched.addressable_devices_indices_map(rows.shape).values()
        return np.concatenate([rows[part] for part in sorted(parts, key=lambda p: p[0].start)])

    def shard(self, own_share: dict[str, np.ndarray]) -> dict[str, jax.Array]:
        """The global batch, from each process's share of it."""
        return jax.make_array_from_process_local_data(self.batched, own_share)

    def for_state(self, array: Any) -> NamedSharding:
        """A large array is split along its longest axis that divides."""
        lengths = [0 if length % self.state_shards else length for length in array.shape]
        if self.state_shards == 1 or array.size < SMALLEST_SPLIT or not any(lengths):
            return self.replicated
        axes_before = [None] * int(np.argmax(lengths))
        return NamedSharding(self.mesh, PartitionSpec(*axes_before, "state"))

    def place(self, tree: Any) -> Any:
        """State that every process holds whole, on the mesh."""

        def placed(array: Any) -> jax.Array:
            if isinstance(array, jax.Array) and array.sharding.device_set == own:
                return array
            # device_put would first compare the hosts' copies, one collective an array.
            return jax.make_array_from_callback(
                array.shape, self.for_state(array), np.asarray(array).__getitem__
            )

        own = self.replicated.device_set
        return jax.tree.map(placed, tree)

    def fetch(self, tree: Any) -> Any:
        """State, whole, in the lead's memory; None elsewhere. Every process must call this."""
        whole = jax.block_until_ready(self.replicate(tree))
        # A copy, since the next step reuses the buffers that a CPU array is a view of.
        return jax.tree.map(np.array, jax.device_get(whole)) if cluster.is_lead() else None


@contextlib.contextmanager
def explaining_memory(batch_size: int) -> Iterator[None]:
    """Turns XLA's pages about a full device into one message with the remedy."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        if not (
            isinstance(error, MemoryError)
            or "Out of memory" in str(error)
            or "Ran out of memory" in str(error)
        ):
            raise
        raise GazeError(
            f"Out of memory, with batches of {batch_size}. Use more devices, which changes no "
            "result, or lower --config.batch_size or --config.data.size. --config.data.cache_gb=0 "
            "keeps the images out of memory."
        ) from error
