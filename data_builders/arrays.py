"""A user's faces and labels that are already in memory."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from data_builders import base, build
from data_builders.folder_subjects import ONLY_SUBJECT
from gazejax.data import record
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.media import crop_kinds, images


@dataclasses.dataclass(frozen=True)
class Part:
    """The rows from `first` on. Labels are the record's optional fields, with NaN where unknown."""

    first: int
    faces: np.ndarray
    subjects: np.ndarray
    labels: dict[str, np.ndarray]

    def __call__(self, row: int) -> record.Record:
        i = row - self.first
        face = self.faces[i] if self.faces.ndim == 4 else np.stack([self.faces[i]] * 3, -1)
        known: Any = {name: v[i] for name, v in self.labels.items() if not np.isnan(v[i]).all()}
        if "eye_corners" in known:
            known["eye_corners"] = images.left_to_right(known["eye_corners"], face.shape)
        return record.Record(face, str(self.subjects[i]), cut_from=face, **known)


class Arrays(base.GazeBuilder):
    """Faces that were given as an array."""

    BUILDER_CONFIGS = base.crops("face")
    PEOPLE = "folder"

    def __init__(self, *, whole: Part, **kwargs: Any):
        self.whole = whole
        super().__init__(source=Path(), options=base.Options(), config="face", **kwargs)

    def plan(self) -> dict[str, list[base.Shard]]:
        whole, shards = self.whole, []
        self.facts |= {"crop": crop_kinds.AsGiven(size=whole.faces.shape[2]).to_json()}
        self.facts["subject_level"] = 0  # The user has said who is who.
        for first in range(0, len(whole.faces), base.ROWS_PER_SHARD):
            rows = slice(first, first + base.ROWS_PER_SHARD)
            labels = {name: values[rows] for name, values in whole.labels.items()}
            part = Part(first, whole.faces[rows], whole.subjects[rows], labels)
            shards.append(base.Shard(range(first, first + len(part.faces)), part, "row "))
        return {"train": shards}


def to_records(
    faces: ArrayLike,
    subjects: ArrayLike | None,
    labels: dict[str, ArrayLike | None],
    data_dir: epath.PathLike | None,
    trust_labels: bool,
) -> Dataset:
    """The records are named after their contents, so the same arrays are built only once."""
    whole = _checked(np.asarray(faces), subjects, labels, trust_labels)
    digest = hashlib.sha256(repr((whole.faces.shape, list(whole.labels))).encode())
    for values in (whole.faces, whole.subjects, *whole.labels.values()):
        digest.update(np.ascontiguousarray(values).data)
    name = f"arrays-{digest.hexdigest()[:12]}/face"
    if not record.dataset_path(name, data_dir).exists():
        options = base.Options(trust_labels=trust_labels)
        build.run_builder(functools.partial(Arrays, whole=whole), name, Path(), data_dir, options)
    return Dataset(name, data_dir)


def _checked(
    faces: np.ndarray,
    subjects: ArrayLike | None,
    labels: dict[str, ArrayLike | None],
    trusted: bool,
) -> Part:
    if faces.dtype != np.uint8 or faces.ndim < 3 or faces.shape[3:] not in ((), (3,)):
        raise GazeError(
            "faces must be uint8, of shape (N, H, W, 3) for RGB or (N, H, W) for grey; got "
            f"{faces.dtype} {faces.shape}."
        )
    count = len(faces)
    if not count or not all(16 <= side <= 1024 for side in faces.shape[1:3]):
        raise GazeError(f"Give 1 or more faces, of 16 to 1,024 pixels a side; got {faces.shape}.")
    names = np.asarray([ONLY_SUBJECT] * count if subjects is None else subjects).astype(str)
    if names.shape != (count,) or np.isin(names, ["", "nan", "None"]).any():
        raise GazeError(f"subjects must name someone for each of the {count} faces.")
    given = {name: np.asarray(v, np.float64) for name, v in labels.items() if v is not None}
    for name, values in given.items():
        if values.shape != (shape := (count, *record.OPTIONAL_SHAPES[name])):
            raise GazeError(f"{name} must have the shape {shape}; got {values.shape}.")
        if name != "eye_corners" and (np.abs(values) > [np.pi / 2 + 1e-3, np.pi + 1e-3]).any():
            raise GazeError(f"{name} must be (pitch, yaw) in radians. These look like degrees.")
    if "eye_corners" in given and not (given["eye_corners"] > 2).any() and not trusted:
        raise GazeError(
            "eye_corners must be (x, y) in the faces' pixels, not shares of their size."
        )
    return Part(0, faces, names, given)
