"""A built dataset: its labels in memory, its pixels read from the shards on demand."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
from etils import epath
from google.protobuf.message import DecodeError

from gazejax.config.defaults import full_name
from gazejax.data import fingerprints, people, record
from gazejax.data.shards import Shards
from gazejax.errors import DAMAGED_ARRAYS, GazeError
from gazejax.media import crop_kinds, stored

_METADATA = {"people": str, "size": list, "digest": str, "splits": dict, "crop": {"kind": str}}
_INDEX = {"subject", "split", "has_eyes"} | {
    prefix + field for field in record.OPTIONAL_SHAPES for prefix in ("", "has_")
}
T = TypeVar("T")


def blocks(rows: np.ndarray, size: int = 256) -> list[np.ndarray]:
    """The rows, a few at a time, so that their pictures fit in memory."""
    return np.split(rows, range(size, len(rows), size))


class NewerFormat(GazeError):
    """Records that a later release wrote."""


class Dataset:
    """`index` maps each field of the record but pixels and source, and `split`, to one array.

    `path` is for records that are not in their place in `data_dir` yet.
    """

    def __init__(
        self, name: str, data_dir: epath.PathLike | None = None, path: epath.Path | None = None
    ):
        self.name = full_name(name) if path else record.resolved_name(name, data_dir)
        self.path = path or record.dataset_path(self.name, data_dir)
        self.data_dir = record.data_root(data_dir)
        if not (self.path / record.METADATA_FILE).exists():
            raise GazeError(
                f"The dataset {self.name} is not built in {self.data_dir}. Run "
                f"`gazejax build {name} --source=DIR`, or point --data_dir to where it is."
            )
        file, remedy = self.path / record.METADATA_FILE, f"Build {self.name} again."
        self.metadata = stored.read_json(file, {"format_version": int}, remedy)
        if self.metadata["format_version"] != record.FORMAT_VERSION:
            raise NewerFormat(
                f"{self.path} has record format {self.metadata['format_version']}, and this "
                f"release reads format {record.FORMAT_VERSION}. Upgrade gazejax."
            )
        stored.check(self.metadata, _METADATA, file, remedy)
        with stored.interpreting(file, remedy):
            height, width = self.metadata["size"]
            self.size: tuple[int, int] = (height, width)
            self.crop = crop_kinds.from_json(self.metadata["crop"] | {"size": width})
        file = self.path / record.INDEX_FILE
        with file.open("rb") as handle:
            try:
                self.index: dict[str, np.ndarray] = dict(np.load(handle))
            except DAMAGED_ARRAYS as error:
                raise stored.damaged(file, str(error), remedy) from error
        if missing := _INDEX - self.index.keys():
            raise stored.damaged(file, f"it has no {min(missing)}", remedy)
        self.digest: str = self.metadata["digest"]
        # A user's own people, whose names are less sure than a public dataset's.
        self.is_folder = self.metadata["people"] == "folder"
        # Its subjects are tracks of videos, of which any two may show one person.
        self.is_anonymous = "anonymous" in self.metadata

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
            for some in blocks(np.arange(len(self))):
                marks[some, 0] = list(map(fingerprints.coarse, self.images(some)))
            self.index["fingerprints"] = marks
        return self.index["fingerprints"][rows]

    @functools.cached_property
    def together(self) -> list[list[str]]:
        """Groups of subjects who may be one person, and so stay on one side of any split."""
        if not self.is_folder or self.is_anonymous:
            return []
        marks = self.fingerprints(np.arange(len(self)))
        by_name = "subject_level" not in self.metadata
        return people.together(self.index["subject"], marks, by_name)

    def with_kin(self, subjects: Collection[str]) -> list[str]:
        """These subjects, and any others who may be one of them."""
        given = set(subjects)
        return sorted(given.union(*(group for group in self.together if given & set(group))))

    def crop_of(self, rows: np.ndarray) -> crop_kinds.Crop:
        """How the faces were cut, whether these rows are grey, and the range of their angles."""
        sample = rows[:: math.ceil(len(rows) / 64)]
        grey = all(np.ptp(face, axis=-1).max() <= 2 for face in self.images(sample))

        def range_of(field: str) -> crop_kinds.Range | None:
            return crop_kinds.range_of(self.index[field][rows[self.index[f"has_{field}"][rows]]])

        return dataclasses.replace(
            self.crop, grey=grey, gaze_range=range_of("gaze"), head_pose_range=range_of("head_pose")
        )

    @functools.cached_property
    def _shards(self) -> Shards:
        return Shards(self.path, list(self.metadata["splits"]), self.digest)

    def __getstate__(self) -> dict[str, Any]:
        """A worker process opens the shards for itself."""
        return {name: value for name, value in vars(self).items() if name != "_shards"}

    def images(self, rows: Sequence[int] | np.ndarray, field: str = "face") -> list[np.ndarray]:
        """The decoded `face`, or stored `eyes`, of these rows."""
        return self._read(rows, field, record.decode_jpeg)

    def sources(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        """The file, row or frame that each of these rows was built from."""
        return self._read(rows, "source", bytes.decode)

    def _read(
        self, rows: Sequence[int] | np.ndarray, field: str, decode: Callable[[bytes], T]
    ) -> list[T]:
        from tensorflow_datasets.proto import tf_example_pb2  # Slow to import.

        serialized = self._shards.read(np.asarray(rows, int))
        try:
            examples = map(tf_example_pb2.Example.FromString, serialized)
            return [decode(e.features.feature[field].bytes_list.value[0]) for e in examples]
        except (DecodeError, IndexError, ValueError, cv2.error) as error:
            raise GazeError(
                f"The records in {self.path} are damaged: {error}. Build {self.name} again."
            ) from error
