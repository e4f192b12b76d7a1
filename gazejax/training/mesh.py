"""The device mesh and its two shardings."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gazejax.errors import GazeError


class Mesh:
    """One `data` axis: state is replicated, and batches are split along their first axis.

    The axis is automatic, so BatchNorm and the losses span the global batch with no collectives
    in the code.
    """

    def __init__(self, devices: list[Any] | None = None):
        devices = devices or jax.devices()
        mesh = jax.make_mesh((len(devices),), ("data",), (AxisType.Auto,), devices=devices)
        self.size = mesh.size
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.batched = NamedSharding(mesh, PartitionSpec("data"))

    def check_batch(self, batch_size: int) -> None:
        if batch_size % self.size:
            raise GazeError(f"batch_size {batch_size} does not divide over {self.size} devices.")

    def shard(self, batch: dict[str, np.ndarray]) -> dict[str, jax.Array]:
        return jax.device_put(batch, self.batched)
