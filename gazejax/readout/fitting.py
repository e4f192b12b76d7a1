"""Fits a run's head: a ridge on its labels, or, with few or none, one that geometry teaches."""

import dataclasses
import sys
from typing import Any

import numpy as np

from gazejax import symmetry
from gazejax.data import splits
from gazejax.data.dataset import Dataset
from gazejax.data.record import data_root
from gazejax.errors import GazeError
from gazejax.faces.screen import Screen
from gazejax.media import crop_kinds
from gazejax.readout import features, heads, teacher
from gazejax.readout.shots import Shots
from gazejax.readout.teacher import Teacher
from gazejax.runs import exposure
from gazejax.runs.run import Run

# More labels would not improve a linear head, and would not fit in memory at 2,048 features.
MOST_LABELS = 20_000


@dataclasses.dataclass(frozen=True)
class Fitted:
    """`crop` says how the faces that it was fitted on were cut.

    `records` holds the name, folder and digest of the records that it came from. `readings` counts
    the geometric estimator's readings that taught it. `screen` is where its labels' targets were.
    """

    head: heads.Heads
    crop: crop_kinds.Crop
    labels: int
    records: dict[str, str] = dataclasses.field(default_factory=dict)
    readings: int = 0
    screen: Screen | None = None

    def to_json(self) -> dict[str, Any]:
        about = {"crop": self.crop.to_json(), "labels": self.labels, "readings": self.readings}
        screen = self.screen and self.screen.to_json()
        values = {"weights": self.head.weights.tolist(), "bias": self.head.bias.tolist()}
        return about | {"screen": screen, "records": self.records} | values

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Fitted":
        head = heads.Heads(np.array(fields["weights"], float), np.array(fields["bias"], float))
        _, _, outputs = head.weights.shape
        if outputs not in (2, 3) or head.bias.size != outputs:
            raise ValueError("its weights and bias do not fit each other")
        return cls(
            head,
            crop_kinds.from_json(fields["crop"]),
            fields["labels"],
            fields.get("records", {}),
            fields.get("readings", 0),
            Screen.from_json(fields.get("screen")),
        )

    @property
    def source(self) -> str:
        """What it was fitted on, in words."""
        readings = f"the geometric estimator's readings of {self.readings} images"
        if not self.labels:
            return f"no labels, but {readings}"
        return f"{self.labels} labels" + (f", and {readings}" if self.readings else "")


def screen_of(dataset: Dataset) -> Screen | None:
    """Where the records' targets were, with the focal length that their angles assume."""
    if not (screen := Screen.from_json(dataset.metadata.get("screen"))):
        return None
    return dataclasses.replace(screen, focal_share=float(np.median(dataset.index["focal_share"])))


def teacher_for(run: Run, dataset: Dataset, rows: np.ndarray, labels: int) -> Teacher | None:
    """The geometric teacher, if the labels are few and it can read these faces."""
    if labels >= teacher.ENOUGH_LABELS or (
        labels >= 2 and not len(teacher.readable(dataset, rows))
    ):
        return None
    try:
        return Teacher(run, dataset, rows)
    except GazeError as error:
        if labels < 2:
            raise
        print(f"Fitting on the labels alone. {error}", file=sys.stderr)
        return None


def fit_on(run: Run, z: np.ndarray, gaze: np.ndarray, taught: Teacher | None) -> heads.Heads:
    """One head, from (N, D) features and their (N, 2) labels."""
    if taught:
        return taught.corrected(z[None], gaze[None])
    odd = symmetry.is_odd(z.shape[1]) if run.mirrored else None
    return heads.fit_gaze(Shots.of(z[None], gaze[None]), "ridge", odd)


def training_side(run: Run, name: str | None, data_dir: str | None) -> tuple[Dataset, np.ndarray]:
    """The run's dataset and the rows of its training subjects, or another and all of its own."""
    own_name, data = run.dataset, run.config.data
    dataset = Dataset(name or own_name, data_dir or run.data_dir)
    if dataset.name == own_name:
        try:
            return dataset, exposure.split_for(run, dataset, data).train
        except exposure.OtherPeople:
            if not name:
                raise
    return dataset, np.flatnonzero(dataset.index["split"] == "train")


def fit(run: Run, name: str | None = None, data_dir: str | None = None) -> Fitted:
    """Fits a head on the run's training subjects, or on another dataset."""
    dataset, rows = training_side(run, name, data_dir)
    rows = features.loader_for(run, dataset).usable(rows)
    labelled = rows[dataset.index["has_gaze"][rows]]
    if len(labelled) >= 2:
        labelled = labelled[splits.draw_shots(len(labelled), min(len(labelled), MOST_LABELS), 0)[0]]
    taught, gaze = teacher_for(run, dataset, rows, len(labelled)), dataset.index["gaze"][labelled]
    if taught and not len(labelled):
        head = taught.head
    else:
        z = features.Labelled(run, features.loader_for(run, dataset, "gaze"))(labelled)
        head = fit_on(run, z, gaze, taught)
    crop = dataset.crop_of(rows if taught else labelled)
    if taught:
        crop = dataclasses.replace(crop, gaze_range=crop_kinds.range_of(np.r_[taught.gaze, gaze]))
    folder = str(data_root(data_dir or run.data_dir))
    records = {
        "dataset": dataset.name,
        # Empty for the run's own, which a resumed run may be told has moved.
        "data_dir": "" if folder == run.data_dir else folder,
        "digest": dataset.digest,
        "source": dataset.metadata.get("source", ""),
    }
    crop = dataclasses.replace(crop, grey=crop.grey or run.crop.grey)
    return Fitted(
        head, crop, len(labelled), records, taught.count if taught else 0, screen_of(dataset)
    )
