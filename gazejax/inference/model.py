"""What `gazejax.load` returns."""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from gazejax import checkpoints
from gazejax.data import colour, views
from gazejax.data.dataset import check_proportions, resize
from gazejax.errors import GazeError
from gazejax.evaluation import fitted
from gazejax.evaluation.calibration import Calibration
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.workdir import Workdir

# Any number of faces goes through in batches of 1 or of this many, so only two programs compile.
BATCH = 16


class Model:
    """Takes uint8 RGB (N, H, W, 3) crops, which are resized to `size` if their proportions fit.

    A model that was trained on eye patches takes those, one above the other.
    """

    def __init__(self, workdir: epath.PathLike, data_dir: str | None = None):
        self.workdir, self._data_dir = Workdir(workdir), data_dir
        # Float32 on any device, so that an export gives the same answers wherever it was made.
        self.workdir.config.model.precision = "float32"
        self.encoder = checkpoints.load_method(self.workdir).encoder
        self.size: tuple[int, int] = self.encoder.size
        self.values = jax.device_put(arrays.of(self.encoder))
        self._features = jax.jit(self.features, static_argnums=2)
        self._calibration: Calibration | None = None

    @functools.cached_property
    def fitted(self) -> fitted.Fitted:
        return fitted.load(self.workdir, self._data_dir)

    def features(self, values: Arrays, faces: jax.Array, grey: bool) -> jax.Array:
        """The encoder as a pure function, with its preprocessing."""
        images = views.to_float(faces)
        if grey:  # A model that has never seen colour gets none.
            images = jnp.broadcast_to(colour.grey(images), images.shape)
        with jax.default_matmul_precision("highest"):
            return arrays.bind(self.encoder, values)(images)

    def embed(self, faces: ArrayLike) -> np.ndarray:
        """(N, D) float32 features."""
        return self._embed(faces, self.workdir.crop["grey"])

    def predict(self, faces: ArrayLike) -> np.ndarray:
        """(N, 2) pitch and yaw in radians: +pitch is up, and +yaw is towards image left."""
        gaze = self.fitted.head.gaze(self._embed(faces, self.fitted.crop["grey"]))[0]
        return self._calibration(gaze) if self._calibration else gaze

    def calibrated(self, faces: ArrayLike, gaze: ArrayLike) -> "Model":
        """A model for one person, from one or more crops of them and their (N, 2) radians."""
        personal = copy.copy(self)
        personal._calibration = None
        predicted, labels = personal.predict(faces), np.asarray(gaze, np.float64)
        personal._calibration = Calibration.checked(predicted, labels)
        return personal

    def fitted_to_size(self, face: np.ndarray) -> np.ndarray:
        check_proportions(face.shape[:2], self.size, "These faces are")
        return resize(face, self.size)

    @staticmethod
    def eye_patches(face: np.ndarray, corners: np.ndarray) -> np.ndarray:
        patches = views.cut_eyes(jnp.float32(face[None]), jnp.float32(corners[None]))
        return np.asarray(patches[0]).round().astype(np.uint8)

    def _embed(self, given: ArrayLike, grey: bool) -> np.ndarray:
        faces = np.asarray(given)
        if faces.dtype != np.uint8 or faces.ndim != 4 or faces.shape[3] != 3:
            raise GazeError(
                f"Faces must be uint8 RGB of shape (N, H, W, 3); got {faces.dtype} {faces.shape}."
            )
        check_proportions(faces.shape[1:3], self.size, "These faces are")
        features = np.empty((len(faces), self.encoder.features), np.float32)
        done = 0
        while left := len(faces) - done:
            batch = BATCH if left > BATCH // 4 else 1
            count = min(batch, left)
            padded = np.zeros((batch, *self.size, 3), np.uint8)
            padded[:count] = [resize(face, self.size) for face in faces[done : done + count]]
            embedded = np.asarray(self._features(self.values, padded, grey))
            features[done : done + count] = embedded[:count]
            done += count
        return features
