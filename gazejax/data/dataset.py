"""A built dataset: its labels in memory, its pixels read from the shards on demand."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
from etils import epath
from google.protobuf.message import DecodeError
from tensorflow_datasets.proto import tf_example_pb2

from gazejax import geometry, stored
from gazejax.data import fingerprints, people, record
from gazejax.data.shards import Shards
from gazejax.errors import DAMAGED_ARRAYS, GazeError

_METADATA = {"people": str, "size": list, "digest": str, "splits": dict, "crop": {"kind": str}}
_INDEX = {"subject", "split", "has_eyes"} | {
    prefix + field for field in record.OPTIONAL_SHAPES for prefix in ("", "has_")
}
T = TypeVar("T")


class Dataset:
    """`index` maps each field of the record but pixels and source, and `split`, to one array."""

    def __init__(self, name: str, data_dir: epath.PathLike | None = None):
        self.name = record.full_name(name)
        self.path = record.dataset_path(name, data_dir)
        if not (self.path / record.METADATA_FILE).exists():
            raise GazeError(
                f"The dataset {self.name} is not built in {record.data_root(data_dir)}. Run "
                f"`gazejax build {name} --source=DIR`, or point --data_dir to where it is."
            )
        self._read_description()

    @classmethod
    def at(cls, path: epath.Path, name: str) -> "Dataset":
        """The records in a folder that need not be in its place yet."""
        dataset = cls.__new__(cls)
        dataset.name, dataset.path = name, path
        dataset._read_description()
        return dataset

    def _read_description(self) -> None:
        file, remedy = self.path / record.METADATA_FILE, f"Build {self.name} again."
        self.metadata = stored.read_json(file, {"format_version": int}, remedy)
        if self.metadata["format_version"] != record.FORMAT_VERSION:
            raise GazeError(
                f"{self.path} has record format {self.metadata['format_version']}, and this "
                f"release reads format {record.FORMAT_VERSION}. Upgrade gazejax."
            )
        stored.check(self.metadata, _METADATA, file, remedy)
        file = self.path / record.INDEX_FILE
        with file.open("rb") as handle:
            try:
                self.index: dict[str, np.ndarray] = dict(np.load(handle))
            except DAMAGED_ARRAYS as error:
                raise stored.damaged(file, str(error), remedy) from error
        if missing := _INDEX - self.index.keys():
            raise stored.damaged(file, f"it has no {min(missing)}", remedy)
        self.size: tuple[int, int] = tuple(self.metadata["size"])
        self.digest: str = self.metadata["digest"]
        # A user's own people, whose names are less sure than a public dataset's.
        self.is_folder = self.metadata["people"] == "folder"

    def __len__(self) -> int:
        return len(self.index["subject"])

    def subjects(self, rows: np.ndarray) -> list[str]:
        return np.unique(self.index["subject"][rows]).tolist()

    def rows_of(self, subjects: Collection[str]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.index["subject"], list(subjects)))

    def fingerprints(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 2). For records that were built without them, the faces' are computed."""
        if "fingerprints" not in self.index:
            marks = np.zeros((len(self), 2), np.uint64)
            for some in np.split(np.arange(len(self)), range(256, len(self), 256)):
                marks[some, 0] = list(map(fingerprints.coarse, self.images(some)))
            self.index["fingerprints"] = marks
        return self.index["fingerprints"][rows]

    @functools.cached_property
    def together(self) -> list[list[str]]:
        """Groups of subjects who may be one person, and so stay on one side of any split."""
        if not self.is_folder:
            return []
        marks, by_name = (
            self.fingerprints(np.arange(len(self))),
            "subject_level" not in self.metadata,
        )
        return people.together(self.index["subject"], marks, by_name)

    def with_kin(self, subjects: Collection[str]) -> list[str]:
        """These subjects, and any others who may be one of them."""
        given = set(subjects)
        return sorted(given.union(*(group for group in self.together if given & set(group))))

    def crop(self, rows: np.ndarray) -> dict[str, Any]:
        """How the faces were cut, whether these rows are grey, and the range of their angles."""
        sample = rows[:: math.ceil(len(rows) / 64)]
        grey = all(np.ptp(face, axis=-1).max() <= 2 for face in self.images(sample))
        facts = {"size": self.size[1], "colour_order": "RGB", "grey": grey}
        for field in ("gaze", "head_pose"):
            if len(angles := self.index[field][rows[self.index[f"has_{field}"][rows]]]):
                facts[f"{field}_range"] = np.percentile(angles, [1, 99], 0).round(3).tolist()
        return self.metadata["crop"] | facts

    @functools.cached_property
    def _shards(self) -> Shards:
        return Shards(self.path, list(self.metadata["splits"]))

    def images(self, rows: Sequence[int] | np.ndarray, field: str = "face") -> list[np.ndarray]:
        """The decoded `face`, or stored `eyes`, of these rows."""
        return self._read(rows, field, record.decode_jpeg)

    def sources(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        """The file, row or frame that each of these rows was built from."""
        return self._read(rows, "source", bytes.decode)

    def _read(
        self, rows: Sequence[int] | np.ndarray, field: str, decode: Callable[[bytes], T]
    ) -> list[T]:
        serialized = self._shards.read(np.asarray(rows, int))
        try:
            examples = map(tf_example_pb2.Example.FromString, serialized)
            return [decode(e.features.feature[field].bytes_list.value[0]) for e in examples]
        except (DecodeError, IndexError, ValueError, cv2.error) as error:
            raise GazeError(
                f"The records in {self.path} are damaged: {error}. Build {self.name} again."
            ) from error


class Faces:
    """A dataset's faces at one size. With `cache_bytes` enough for them all, each decodes once."""

    def __init__(self, dataset: Dataset, size: tuple[int, int], cache_bytes: float = 0):
        check_proportions(dataset.size, size, f"The images of {dataset.name} are")
        self.dataset, self.size = dataset, size
        fits = len(dataset) * size[0] * size[1] * 3 <= cache_bytes
        self._cache = np.empty((len(dataset), *size, 3), np.uint8) if fits else None
        self._cached = np.zeros(len(dataset), bool)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._cache is None:
            return self._decode(rows)
        missing = rows[~self._cached[rows]]
        if len(missing):
            self._cache[missing] = self._decode(missing)
            self._cached[missing] = True
        return self._cache[rows]

    def eye_corners(self, rows: np.ndarray) -> np.ndarray:
        corners = self.dataset.index["eye_corners"][rows]
        return geometry.resize_points(corners, self.dataset.size, self.size).astype(np.float32)

    def _decode(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([resize(face, self.size) for face in self.dataset.images(rows)])


def check_proportions(given: tuple[int, ...], size: tuple[int, int], what: str) -> None:
    height, width = given
    if not height or abs(size[0] * width / (size[1] * height) - 1) > 0.02:
        raise GazeError(
            f"{what} {height} x {width} (height x width). Stretching them to {size[0]} x {size[1]} "
            "would change the apparent gaze: keep their proportions."
        )


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    method = cv2.INTER_AREA if size[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=method)
