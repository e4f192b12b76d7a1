"""A checkpoint's features, computed once and kept in the work directory."""

import contextlib
import functools
import hashlib
import io
import zlib
from collections.abc import Callable

import numpy as np

from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.parallel import cluster
from gazejax.runs.run import Run

# Up to this many labelled images are embedded at once, so that all draws share the work. Of more,
# only those that are asked for.
EMBEDDED_WHOLE = 25_000


def loader_for(run: Run, dataset: Dataset, *needs: str) -> Loader:
    """Reads a dataset as this run's encoder takes it."""
    eyes = ("eyes",) if run.config.model.input == "eyes" else ()
    return Loader(Faces(dataset, run.face_size), {*needs, *eyes})


class Cache:
    """The newest checkpoint's features of a list of rows. Each list is embedded once."""

    def __init__(self, run: Run, loader: Loader):
        self._run, self._loader = run, loader

    @functools.cached_property
    def _embed(self) -> Callable[[np.ndarray], np.ndarray]:
        # Only here, since importing the models takes longer than a probe of cached features.
        from gazejax.parallel.mesh import Devices
        from gazejax.readout.embedder import Embedder
        from gazejax.runs import checkpoints

        run, devices = self._run, Devices()
        embedder = Embedder(run.config.model, run.face_size, run.crop.grey)
        values = devices.place(checkpoints.encoder_arrays(run))
        return lambda rows: embedder.of_rows(values, self._loader, rows, devices)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """(rows, D). Every process of a job must call this, since all of them embed."""
        run = self._run
        kind = run.checkpoints.identity() + ("-grey" if run.crop.grey else "")
        return remembered(run, kind, self._loader.dataset, rows, lambda: self._embed(rows))


def remembered(
    run: Run, kind: str, dataset: Dataset, rows: np.ndarray, compute: Callable[[], np.ndarray]
) -> np.ndarray:
    """An array for these rows, computed once. Every process of a job must call this."""
    digest = hashlib.sha256(dataset.digest.encode() + rows.tobytes()).hexdigest()
    name, stored = f"features/{kind}-{digest[:16]}.npy", None
    with contextlib.suppress(OSError):
        stored = _unpacked((run.path / name).read_bytes())
    # Computing may take every process, so they must agree on whether to.
    if all(cluster.gather(stored is not None)) and stored is not None:
        return stored
    computed = compute()
    if cluster.is_lead():
        with contextlib.suppress(OSError):  # A read-only directory does without a cache.
            run.workdir.write_bytes(name, _packed(computed))
    return computed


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

    def __init__(self, run: Run, loader: Loader):
        self._cache = Cache(run, loader)
        self._labelled = loader.usable(np.arange(len(loader.dataset)))
        # A supervised run is only asked for its test rows.
        self._at_once = len(self._labelled) <= EMBEDDED_WHOLE and not run.supervised

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return self._cache(self._labelled)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self._at_once:
            return self._whole[np.searchsorted(self._labelled, rows)]
        embedded = np.unique(rows)
        return self._cache(embedded)[np.searchsorted(embedded, rows)]
