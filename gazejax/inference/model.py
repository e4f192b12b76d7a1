"""What `gazejax.load` returns."""

import copy
import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from gazejax.data import views
from gazejax.errors import GazeError
from gazejax.inference import model_file
from gazejax.media import images, outputs
from gazejax.models.arrays import Arrays
from gazejax.readout import fitted
from gazejax.readout.calibration import Calibration
from gazejax.readout.embedder import Embedder
from gazejax.readout.fitting import Fitted
from gazejax.runs.run import Run


class Model:
    """Takes uint8 RGB (N, H, W, 3) crops, which are resized to `size` if their proportions fit.

    A model that was trained on eye patches takes those, one above the other. `head` gives the gaze
    head when it is first needed. `run` is None for a model that came from one file.
    """

    def __init__(
        self,
        embedder: Embedder,
        values: Arrays,
        head: Callable[[], Fitted],
        run: Run | None = None,
    ):
        self.embedder, self.encoder, self.run = embedder, embedder.encoder, run
        self.size: tuple[int, int] = self.encoder.size
        self.values, self._head = jax.device_put(values), head
        self._calibration: Calibration | None = None

    @classmethod
    def of_run(cls, run: Run, data_dir: str | None = None) -> "Model":
        """The run's newest checkpoint."""
        from gazejax.runs import checkpoints  # Slow to import, and a model's file does without it.

        embedder = Embedder(run.config.model, run.face_size, run.crop.grey)
        head = functools.partial(fitted.load, run, data_dir)
        return cls(embedder, checkpoints.encoder_arrays(run), head, run)

    @classmethod
    def of_file(cls, path: Path) -> "Model":
        embedder, values, stored = model_file.read(path)

        def head() -> Fitted:
            if stored is None:
                raise GazeError(f"{path} was saved with no gaze head, so it can only embed.")
            return stored

        return cls(embedder, values, head)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `gazejax.load` reads."""
        if self._calibration:
            raise GazeError(
                "A file holds nothing about a person, so it cannot hold this calibration. Save the "
                "model that it was made from, and calibrate that after loading."
            )
        output = outputs.checked(os.fspath(path), model_file.SUFFIX)
        outputs.write(output, self.to_bytes())

    def to_bytes(self) -> bytes:
        try:
            head = self.fitted
        except GazeError as error:
            if self.run and (self.run.supervised or (self.run.path / fitted.FILE).exists()):
                raise
            warnings.warn(f"The file has no gaze head, and can only embed. {error}", stacklevel=3)
            head = None
        return model_file.to_bytes(self.embedder, jax.device_get(self.values), head)

    @functools.cached_property
    def fitted(self) -> Fitted:
        return self._head()

    @functools.cached_property
    def heads_embedder(self) -> Embedder:
        """A head that was fitted on grey faces gets grey ones, whatever the encoder trained on."""
        own, grey = self.embedder, self.fitted.crop.grey
        return own if grey == own.grey else Embedder(own.model, own.face_size, grey)

    def embed(self, faces: ArrayLike) -> np.ndarray:
        """(N, D) float32 features."""
        return self.embedder.of_pictures(self.values, self._checked(faces))

    def predict(self, faces: ArrayLike) -> np.ndarray:
        """(N, 2) pitch and yaw in radians: +pitch is up, and +yaw is towards image left."""
        features = self.heads_embedder.of_pictures(self.values, self._checked(faces))
        gaze = self.fitted.head.gaze(features)[0]
        return self._calibration(gaze) if self._calibration else gaze

    def calibrated(self, faces: ArrayLike, gaze: ArrayLike) -> "Model":
        """A model for one person, from one or more crops of them and their (N, 2) radians."""
        personal = copy.copy(self)
        personal._calibration = None
        predicted, labels = personal.predict(faces), np.asarray(gaze, np.float64)
        personal._calibration = Calibration.checked(predicted, labels)
        return personal

    @staticmethod
    def eye_patches(face: np.ndarray, corners: np.ndarray) -> np.ndarray:
        patches = views.cut_eyes(jnp.float32(face[None]), jnp.float32(corners[None]))
        return np.asarray(patches[0]).round().astype(np.uint8)

    def _checked(self, given: ArrayLike) -> np.ndarray:
        faces = np.asarray(given)
        if faces.dtype != np.uint8 or faces.ndim != 4 or faces.shape[3] != 3:
            raise GazeError(
                f"Faces must be uint8 RGB of shape (N, H, W, 3); got {faces.dtype} {faces.shape}."
            )
        images.check_proportions(faces.shape[1:3], self.size, "These faces are")
        return faces
