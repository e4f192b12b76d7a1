"""No training at all: the baseline that probes the starting weights."""

from flax import nnx
from ml_collections import ConfigDict

from gazejax.errors import GazeError
from gazejax.methods.base import Method


class Frozen(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        if config.steps != 0:
            raise GazeError("Frozen features have no objective to train on: steps must be 0.")


METHOD = Frozen
