"""A checkpoint's features, computed once and kept in the work directory."""

import contextlib
import functools
import hashlib
import io
from collections.abc import Callable

import numpy as np

from gazejax import cluster
from gazejax.data import pipeline
from gazejax.data.dataset import Dataset, Faces
from gazejax.errors import DAMAGED_ARRAYS
from gazejax.workdir import Workdir

# Up to this many labelled images are embedded at once, so that all draws share the work. Of more,
# only those that are asked for.
EMBEDDED_WHOLE = 25_000


def loader_for(workdir: Workdir, dataset: Dataset, *needs: str) -> pipeline.Loader:
    """Reads a dataset as this run's encoder takes it."""
    eyes = ("eyes",) if workdir.config.model.input == "eyes" else ()
    return pipeline.Loader(Faces(dataset, workdir.face_size), {*needs, *eyes})


class Cache:
    """The newest checkpoint's features of a list of rows. Each list is embedded once."""

    def __init__(self, workdir: Workdir, loader: pipeline.Loader):
        self._workdir, self._loader = workdir, loader

    @functools.cached_property
    def _embed(self) -> Callable[[np.ndarray], np.ndarray]:
        # Only here, since importing the models takes longer than a probe of cached features.
        from gazejax import checkpoints
        from gazejax.evaluation.embedder import Embedder, Mesh
        from gazejax.models import arrays

        method = checkpoints.load_method(self._workdir)
        embedder = Embedder(method.encoder, self._loader, Mesh())
        return functools.partial(embedder, arrays.of(method), progress=True)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        workdir = self._workdir
        digest = hashlib.sha256(self._loader.dataset.metadata["digest"].encode() + rows.tobytes())
        # An .npz file, unlike an .npy file, has a checksum.
        name = f"features/{workdir.checkpoint_identity()}-{digest.hexdigest()[:16]}.npz"
        stored = None
        with contextlib.suppress(*DAMAGED_ARRAYS), (workdir.path / name).open("rb") as file:
            stored = np.load(file)["features"]
        # Embedding takes every process, so they must agree on whether to.
        if all(cluster.gather(stored is not None)) and stored is not None:
            return stored
        features, data = self._embed(rows), io.BytesIO()
        np.savez(data, features=features)
        with contextlib.suppress(OSError):  # A read-only work directory does without a cache.
            workdir.write_bytes(name, data.getvalue())
        return features


class Labelled:
    """Features of labelled rows, in any shape."""

    def __init__(self, workdir: Workdir, loader: pipeline.Loader):
        self._cache, self._labelled = (
            Cache(workdir, loader),
            loader.usable(np.arange(len(loader.dataset))),
        )
        # A supervised run is only asked for its test rows.
        self._at_once = len(self._labelled) <= EMBEDDED_WHOLE and not workdir.run["supervised"]

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return self._cache(self._labelled)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self._at_once:
            return self._whole[np.searchsorted(self._labelled, rows)]
        embedded = np.unique(rows)
        return self._cache(embedded)[np.searchsorted(embedded, rows)]
