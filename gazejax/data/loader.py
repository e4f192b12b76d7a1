"""Turns rows of a dataset into a batch of arrays."""

from collections.abc import Collection

import numpy as np

from gazejax import geometry
from gazejax.data.cache import FaceCache
from gazejax.data.dataset import Dataset
from gazejax.data.sampler import person_numbers
from gazejax.errors import GazeError
from gazejax.media import images

_WITHOUT_EYES = " SwAT, SimCLR and BeCa with --config.method.target=face do without them."


class Faces:
    """A dataset's faces at one (height, width). With a `cache`, those in it are decoded once."""

    def __init__(self, dataset: Dataset, size: tuple[int, int]):
        images.check_proportions(dataset.size, size, f"The images of {dataset.name} are")
        self.dataset, self.size = dataset, size
        self.cache: FaceCache | None = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.cache.read(rows, self._decode) if self.cache else self._decode(rows)

    def eye_corners(self, rows: np.ndarray) -> np.ndarray:
        corners = self.dataset.index["eye_corners"][rows]
        return geometry.resize_points(corners, self.dataset.size, self.size).astype(np.float32)

    def _decode(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([images.resize(face, self.size) for face in self.dataset.images(rows)])


class Loader:
    """Reads rows into a batch: `face`, and what `needs` names of "eyes", "gaze" and "person".

    A label that was not asked for never reaches the step, so it cannot leak.
    """

    def __init__(self, faces: Faces, needs: Collection[str]):
        self.faces, self.dataset = faces, faces.dataset
        eye_field = "eyes" if self.dataset.index["has_eyes"].any() else "eye_corners"
        stored = sorted(set(needs) - {"person"})
        self.fields = [eye_field if need == "eyes" else need for need in stored]
        self.people = person_numbers(self.dataset.index["subject"]) if "person" in needs else None

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """The rows that have every needed field."""
        if not len(rows):
            raise GazeError("This split has no training subjects. It only scores a trained head.")
        for field in self.fields:
            rows = rows[self.dataset.index[f"has_{field}"][rows]]
            if not len(rows):
                raise GazeError(
                    f"This needs images with {field.replace('_', ' ')}, and these subjects of "
                    f"{self.dataset.name} have none.{_WITHOUT_EYES if 'eye' in field else ''}"
                )
        return rows

    def __call__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        batch = {"face": self.faces[rows]}
        if "eyes" in self.fields:
            batch["eyes"] = np.stack(self.dataset.images(rows, "eyes"))
        if "eye_corners" in self.fields:
            batch["eye_corners"] = self.faces.eye_corners(rows)
        if "gaze" in self.fields:
            batch["gaze"] = self.dataset.index["gaze"][rows]
        if self.people is not None:
            batch["person"] = self.people[rows]
        return batch
