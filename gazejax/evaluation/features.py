"""Embeds images with a frozen encoder, and keeps the features in the work directory."""

import functools
import hashlib
import io

import jax
import numpy as np
from tqdm import tqdm

from gazejax import checkpoints, cluster
from gazejax.data import pipeline
from gazejax.data.dataset import Dataset, Faces
from gazejax.data.views import Batch
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.models.encoder import Encoder
from gazejax.training.mesh import Mesh
from gazejax.workdir import Workdir


class Embedder:
    """Runs an encoder, which may be abstract, over rows of a dataset on every device."""

    def __init__(self, encoder: Encoder, loader: pipeline.Loader, mesh: Mesh):
        self.loader, self.mesh = loader, mesh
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


def loader_for(workdir: Workdir, dataset: Dataset, *needs: str) -> pipeline.Loader:
    """Reads a dataset as this run's encoder takes it."""
    eyes = ("eyes",) if workdir.config.model.input == "eyes" else ()
    return pipeline.Loader(Faces(dataset, workdir.face_size), needs + eyes)


def cached(workdir: Workdir, loader: pipeline.Loader, rows: np.ndarray) -> np.ndarray:
    """The newest checkpoint's features of these rows, computed once."""
    digest = hashlib.sha256(loader.dataset.metadata["digest"].encode() + rows.tobytes())
    name = f"features/{checkpoints.identity(workdir)}-{digest.hexdigest()[:16]}.npy"
    # Embedding takes every process, so they must agree on whether to.
    if all(cluster.gather((workdir.path / name).exists())):
        return np.load(io.BytesIO((workdir.path / name).read_bytes()))
    method = checkpoints.load_method(workdir)
    features = Embedder(method.encoder, loader, Mesh())(arrays.of(method), rows, progress=True)
    file = io.BytesIO()
    np.save(file, features)
    workdir.write_bytes(name, file.getvalue())
    return features


class Labelled:
    """Features of labelled rows. All are embedded at once, so splits and draws share the work."""

    def __init__(self, workdir: Workdir, loader: pipeline.Loader):
        self._workdir, self._loader = workdir, loader

    @functools.cached_property
    def _embedded(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self._loader.usable(np.arange(len(self._loader.dataset)))
        return rows, cached(self._workdir, self._loader, rows)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        embedded_rows, values = self._embedded
        return values[np.searchsorted(embedded_rows, rows)]
