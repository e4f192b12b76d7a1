"""The one way from pictures to a frozen encoder's features, for probes, predicting and exports."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gazejax.data import colour, pipeline
from gazejax.data.loader import Loader
from gazejax.data.views import Batch
from gazejax.media import images
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.models.encoder import abstract
from gazejax.parallel import cluster
from gazejax.parallel.mesh import Devices


class Embedder:
    """Runs the encoder that a config's `model` section describes, on faces of `face_size`.

    It computes in float32 whatever the run trained in, so that a head meets the features that it
    was fitted on, on any device. With `grey`, pictures lose their colour first.
    """

    def __init__(self, model: ConfigDict, face_size: tuple[int, int], grey: bool):
        model = ConfigDict(model.to_dict() | {"precision": "float32"})
        self.model, self.face_size, self.grey = model, face_size, grey
        self.encoder = abstract(model, face_size)
        self.batch_size = 16 if jax.default_backend() == "cpu" else 256
        self._compiled = jax.jit(self.features)

    def features(self, values: Arrays, batch: Batch) -> jax.Array:
        """(N, D), as a pure function of the encoder's arrays and a batch."""
        encoder = arrays.bind(self.encoder, values)
        pictures = encoder.images(batch)
        if self.grey:
            pictures = jnp.broadcast_to(colour.grey(pictures), pictures.shape)
        # A TPU would otherwise round the operands to bfloat16.
        with jax.default_matmul_precision("high"):
            return encoder(pictures)

    def batch_of(self, pictures: jax.Array | np.ndarray) -> dict:
        """The batch that holds these uint8 pictures of what the encoder reads: faces, or eyes."""
        return {"eyes" if self.encoder.reads_eyes else "face": pictures}

    def of_pictures(self, values: Arrays, pictures: np.ndarray) -> np.ndarray:
        """(N, H, W, 3) -> (N, D). They go singly or in full batches: two programs in all."""
        size, parts, done = self.encoder.size, [], 0
        while left := len(pictures) - done:
            length = self.batch_size if left > 4 else 1
            count = min(length, left)
            padded = np.zeros((length, *size, 3), np.uint8)
            padded[:count] = [images.resize(one, size) for one in pictures[done : done + count]]
            parts.append(self._compiled(values, self.batch_of(padded)))
            done += count
        nothing = np.zeros((0, self.encoder.features), np.float32)
        return np.concatenate([nothing, *jax.device_get(parts)])[: len(pictures)]

    def of_rows(
        self, values: Arrays, loader: Loader, rows: np.ndarray, devices: Devices
    ) -> np.ndarray:
        """(rows, D) features of a dataset's rows. Every process of a job must call this."""
        values = devices.replicate(devices.place(values))
        batch_size = devices.size * self.batch_size
        count = math.ceil(len(rows) / batch_size)
        # Repeating rows to fill the last batch saves a compilation.
        padded = np.resize(rows, (count, batch_size))
        workers = pipeline.worker_count(None, len(rows), devices)
        with pipeline.batches(padded, loader, devices, workers=workers) as batches:
            hidden = None if cluster.is_lead() else True
            shown = tqdm(batches, "embedding", count, leave=False, disable=hidden, delay=2)
            parts = [devices.replicate(self._compiled(values, batch)) for batch in shown]
        return np.concatenate(jax.device_get(parts))[: len(rows)]
