"""A checkpoint's features, computed once and kept in the work directory."""

import contextlib
import functools
import hashlib
import io
import zlib
from collections.abc import Callable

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
        digest = hashlib.sha256(self._loader.dataset.digest.encode() + rows.tobytes())
        name = f"features/{workdir.checkpoint_identity()}-{digest.hexdigest()[:16]}.npy"
        stored = None
        with contextlib.suppress(OSError):
            stored = _unpacked((workdir.path / name).read_bytes())
        # Embedding takes every process, so they must agree on whether to.
        if all(cluster.gather(stored is not None)) and stored is not None:
            return stored
        features = self._embed(rows)
        with contextlib.suppress(OSError):  # A read-only work directory does without a cache.
            workdir.write_bytes(name, _packed(features))
        return features


def _packed(features: np.ndarray) -> bytes:
    """An .npy file, and after it a checksum, which NumPy passes over."""
    file = io.BytesIO()
    np.save(file, features)
    file.write(zlib.crc32(file.getvalue()).to_bytes(4))
    return file.getvalue()


def _unpacked(data: bytes) -> np.ndarray | None:
    is_whole = data[1:6] == b"NUMPY" and zlib.crc32(data[:-4]).to_bytes(4) == data[-4:]
    return np.load(io.BytesIO(data)) if is_whole else None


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
