"""Embeds images with a frozen encoder, and keeps the features in the work directory."""

import functools
import hashlib
import io

import jax
import numpy as np
from tqdm import tqdm

from gazejax import checkpoints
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
            frozen = arrays.bind(encoder, values)
            frozen.eval()
            return frozen(frozen.images(batch))

        self._embed = embed

    def __call__(self, model: Arrays, rows: np.ndarray, progress: bool = False) -> np.ndarray:
        """(rows, D) features from a method's arrays."""
        values = jax.device_put(arrays.within("encoder", model), self.mesh.replicated)
        count = -(-len(rows) // self.batch_size)
        # Repeating rows to fill the last batch saves a compilation.
        padded = np.resize(rows, (count, self.batch_size))
        with pipeline.prefetch(
            lambda k: self.mesh.shard(self.loader(padded[k])), 0, count
        ) as batches:
            shown = tqdm(
                batches, "embedding", count, leave=False, disable=None if progress else True
            )
            features = [np.asarray(self._embed(values, batch)) for batch in shown]
        return np.concatenate(features)[: len(rows)]


def loader_for(workdir: Workdir, dataset: Dataset, *needs: str) -> pipeline.Loader:
    """Reads a dataset as this run's encoder takes it."""
    eyes = ("eyes",) if workdir.config.model.input == "eyes" else ()
    return pipeline.Loader(Faces(dataset, workdir.face_size), needs + eyes)


def cached(workdir: Workdir, loader: pipeline.Loader, rows: np.ndarray) -> np.ndarray:
    """The newest checkpoint's features of these rows, computed once."""
    step = workdir.final_step()
    written = (workdir.checkpoints / str(step)).stat().mtime
    identity = f"{written} {loader.dataset.metadata['digest']}".encode() + rows.tobytes()
    name = f"features/{step}-{hashlib.sha256(identity).hexdigest()[:16]}.npy"
    if (workdir.path / name).exists():
        return np.load(io.BytesIO((workdir.path / name).read_bytes()))
    method = checkpoints.load_method(workdir)
    features = Embedder(method.encoder, loader, Mesh())(arrays.of(method), rows, progress=True)
    file = io.BytesIO()
    np.save(file, features)
    workdir.write_bytes(name, file.getvalue())
    return features
