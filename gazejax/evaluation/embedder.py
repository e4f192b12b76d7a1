"""Embeds a dataset's images with a frozen encoder, on every device."""

import functools

import jax
import numpy as np
from tqdm import tqdm

from gazejax import cluster
from gazejax.data import pipeline
from gazejax.data.views import Batch
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.models.encoder import Encoder
from gazejax.training.mesh import Mesh


class Embedder:
    """Runs an encoder, which may be abstract, over rows of a dataset on every device."""

    def __init__(self, encoder: Encoder, loader: pipeline.Loader, mesh: Mesh):
        self.loader, self.mesh, self.mirrored = loader, mesh, encoder.spec.mirrored
        self.batch_size = mesh.size * 64

        @functools.partial(jax.jit, out_shardings=mesh.replicated)
        def embed(values: Arrays, batch: Batch) -> jax.Array:
            whole = jax.lax.with_sharding_constraint(values, mesh.replicated)
            frozen = arrays.bind(encoder, whole)
            frozen.eval()
            return frozen(frozen.images(batch))

        self._embed = embed

    def __call__(self, model: Arrays, rows: np.ndarray, progress: bool = False) -> np.ndarray:
        """(rows, D) features from a method's arrays."""
        values = self.mesh.place(arrays.within("encoder", model))
        count = -(-len(rows) // self.batch_size)
        # Repeating rows to fill the last batch saves a compilation.
        padded = np.resize(rows, (count, self.batch_size))
        with pipeline.prefetch(
            lambda k: self.mesh.read(self.loader, padded[k]), 0, count
        ) as batches:
            hidden = None if progress and cluster.is_lead() else True
            shown = tqdm(batches, "embedding", count, leave=False, disable=hidden)
            features = [np.asarray(self._embed(values, batch)) for batch in shown]
        return np.concatenate(features)[: len(rows)]
