"""The device mesh, and how batches and state lie on it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gazejax import cluster
from gazejax.errors import GazeError

AXES = ("data", "fsdp")
# Splitting a smaller array would cost more in messages than it saves in memory.
SMALLEST_SPLIT = 2**12


class Mesh:
    """A batch is split over all devices. State is copied along `data` and split along `fsdp`.

    The axes are automatic, so BatchNorm and the losses span the global batch with no collectives
    in the code.
    """

    def __init__(self, devices: list[Any] | None = None, fsdp: int = 1):
        devices = devices or jax.devices()
        if jax.process_count() != cluster.size():
            raise GazeError("These devices span several hosts. Run with --distributed on each.")
        if len(devices) % fsdp:
            raise GazeError(f"mesh.fsdp is {fsdp}, which does not divide {len(devices)} devices.")
        shape = (len(devices) // fsdp, fsdp)
        if len({getattr(device, "slice_index", 0) for device in devices}) > 1:
            # make_mesh refuses devices with no common interconnect, such as GPUs of many nodes.
            devices = sorted(devices, key=lambda device: (device.process_index, device.id))
            self.mesh = jax.sharding.Mesh(np.reshape(devices, shape), AXES, (AxisType.Auto,) * 2)
        else:
            self.mesh = jax.make_mesh(shape, AXES, (AxisType.Auto,) * 2, devices=devices)
        self.size, self.fsdp = len(devices), fsdp
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.batched = NamedSharding(self.mesh, PartitionSpec(AXES))
        self._replicate = jax.jit(lambda tree: tree, out_shardings=self.replicated)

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

    def read(
        self, load: Callable[[np.ndarray], dict[str, np.ndarray]], rows: np.ndarray
    ) -> dict[str, jax.Array]:
        """A global batch of rows, of which this process loads only its share."""
        return self.shard(load(self.own_share(rows)))

    def for_state(self, array: Any) -> NamedSharding:
        """A large array is split along its longest axis that divides."""
        lengths = [0 if length % self.fsdp else length for length in array.shape]
        if self.fsdp == 1 or array.size < SMALLEST_SPLIT or not any(lengths):
            return self.replicated
        return NamedSharding(self.mesh, PartitionSpec(*[None] * int(np.argmax(lengths)), "fsdp"))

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
        whole = jax.block_until_ready(self._replicate(tree)) if self.fsdp > 1 else tree
        # A copy, since the next step reuses the buffers that a CPU array is a view of.
        return jax.tree.map(np.array, jax.device_get(whole)) if cluster.is_lead() else None
