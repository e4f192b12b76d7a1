"""A checkpoint's features, computed once and kept in the work directory."""

import functools
import hashlib
import io

import numpy as np

from gazejax import cluster
from gazejax.data import pipeline
from gazejax.data.dataset import Dataset, Faces
from gazejax.workdir import Workdir

# Up to this many labelled images are embedded at once, so that all draws share the work. Of more,
# only those that are asked for.
EMBEDDED_WHOLE = 25_000


def loader_for(workdir: Workdir, dataset: Dataset, *needs: str) -> pipeline.Loader:
    """Reads a dataset as this run's encoder takes it."""
    eyes = ("eyes",) if workdir.config.model.input == "eyes" else ()
    return pipeline.Loader(Faces(dataset, workdir.face_size), needs + eyes)


def cached(workdir: Workdir, loader: pipeline.Loader, rows: np.ndarray) -> np.ndarray:
    """The newest checkpoint's features of these rows, computed once."""
    digest = hashlib.sha256(loader.dataset.metadata["digest"].encode() + rows.tobytes())
    name = f"features/{workdir.checkpoint_identity()}-{digest.hexdigest()[:16]}.npy"
    # Embedding takes every process, so they must agree on whether to.
    if all(cluster.gather((workdir.path / name).exists())):
        return np.load(io.BytesIO((workdir.path / name).read_bytes()))
    # Only here, since importing the models takes longer than a probe of cached features.
    from gazejax import checkpoints
    from gazejax.evaluation.embedder import Embedder, Mesh
    from gazejax.models import arrays

    method = checkpoints.load_method(workdir)
    features = Embedder(method.encoder, loader, Mesh())(arrays.of(method), rows, progress=True)
    file = io.BytesIO()
    np.save(file, features)
    workdir.write_bytes(name, file.getvalue())
    return features


class Labelled:
    """Features of labelled rows, in any shape."""

    def __init__(self, workdir: Workdir, loader: pipeline.Loader):
        self._workdir, self._loader = workdir, loader
        self._labelled = loader.usable(np.arange(len(loader.dataset)))

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return cached(self._workdir, self._loader, self._labelled)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        # A supervised run is only asked for its test rows.
        if len(self._labelled) <= EMBEDDED_WHOLE and not self._workdir.run["supervised"]:
            return self._whole[np.searchsorted(self._labelled, rows)]
        embedded = np.unique(rows)
        return cached(self._workdir, self._loader, embedded)[np.searchsorted(embedded, rows)]
