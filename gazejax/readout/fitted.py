"""The one head that a run predicts with: its own, or one fitted on its features."""

import contextlib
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
from gazejax.media import crop_kinds, stored
from gazejax.parallel import cluster
from gazejax.readout import features, heads, teacher
from gazejax.readout.shots import Shots
from gazejax.readout.teacher import Teacher
from gazejax.runs import exposure
from gazejax.runs.run import Run

FILE = "head.json"
# More labels would not improve a linear head, and would not fit in memory at 2,048 features.
MOST_LABELS = 20_000
_FIELDS = {"checkpoint": str, "crop": {"kind": str}, "labels": int, "weights": list, "bias": list}
_REFIT = "Fit one on labelled records with `gazejax fit --workdir=W [--dataset=NAME]`."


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


def save(run: Run, fitted: Fitted) -> None:
    if run.supervised:
        raise GazeError(f"{run.path} trained its own head, and predicts with that.")
    if cluster.is_lead():
        run.workdir.write_json(FILE, {"checkpoint": run.checkpoints.identity()} | fitted.to_json())


def _read(run: Run) -> tuple[str, Fitted]:
    """The saved head, after the checkpoint that it belongs to."""
    about = run.workdir.read_json(FILE, _FIELDS, _REFIT)
    with stored.interpreting(run.path / FILE, _REFIT):
        fitted = Fitted.from_json(about | {"crop": {"size": run.crop.size} | about["crop"]})
        if run.config.model.features not in (0, fitted.head.weights.shape[1]):
            raise ValueError("its weights do not fit the run's features")
    return about["checkpoint"], fitted


def _is_stale(run: Run, fitted: Fitted, data_dir: str | None) -> bool:
    """Whether the head's records were rebuilt since. Gone or replaced ones say nothing of it."""
    # A head of format 1 does not name its records. They are taken for the run's own.
    records = {"dataset": run.dataset, "data_dir": ""} | fitted.records
    try:
        dataset = Dataset(records["dataset"], data_dir or records["data_dir"] or run.data_dir)
        if dataset.name == run.dataset:
            exposure.check_same_people(run, dataset)
        elif dataset.metadata.get("source", "") != records["source"]:
            return False
    except GazeError:
        return False
    if not (fitted.records or dataset.index["has_gaze"].any()):
        return False  # Then it was fitted on others.
    return dataset.digest != records.get("digest", run.dataset_digest)


def current(run: Run, data_dir: str | None = None) -> tuple[Fitted, bool]:
    """The head for the newest checkpoint and today's labels, and whether it had to be fitted.

    A saved head that is out of date is fitted again on the records that it came from.
    """
    if not (run.path / FILE).exists():
        return fit(run, data_dir=data_dir), True
    checkpoint, saved = _read(run)
    stale = _is_stale(run, saved, data_dir)
    if checkpoint == run.checkpoints.identity() and not stale:
        return saved, False
    if saved.records:
        name, folder = saved.records["dataset"], data_dir or saved.records["data_dir"]
        refitted = fit(run, name, folder)
        if refitted.records["source"] != saved.records["source"] and not stale:
            raise GazeError(f"Its head was fitted on records {name} that have been replaced.")
    else:
        refitted = fit(run, data_dir=data_dir)
        if refitted.labels != saved.labels and not stale:
            raise GazeError("Its head was fitted for an earlier checkpoint, on other records.")
    why = "they were rebuilt" if stale else "the run has trained on"
    print(f"Fitted the head again on {refitted.records['dataset']}, since {why}.", file=sys.stderr)
    return refitted, True


def bring_up_to_date(run: Run, dataset: Dataset, rows: np.ndarray) -> None:
    """At the end of training on these rows. A head that cannot be fitted again stays as it is.

    Every process of a job must call this.
    """
    can_fit = dataset.index["has_gaze"][rows].sum() >= 2 or len(teacher.readable(dataset, rows))
    if not (can_fit or (run.path / FILE).exists()):
        return
    try:
        fitted, is_new = current(run)
    except GazeError as error:
        print(f"{run.path} has no head for this checkpoint. {error} {_REFIT}", file=sys.stderr)
        return
    cluster.barrier()  # Every process has read the old head before the lead replaces it.
    if is_new:
        save(run, fitted)
    cluster.barrier()
    if fitted.readings:
        print(f"The head is fitted on {fitted.source}.")


def own(run: Run) -> Fitted:
    """A supervised run's head."""
    if not run.supervised:
        raise GazeError(f"{run.path} trained no gaze head. Use `gazejax probe`.")
    from gazejax.runs import checkpoints  # Slow to import, and a probe does without it.

    method: Any = checkpoints.load_method(run)
    return Fitted(
        heads.Heads(*method.affine_head()),
        run.crop,
        run.train_images,
        screen=Screen.from_json(run.screen),
    )


def load(run: Run, data_dir: str | None = None) -> Fitted:
    """The head that the run predicts with."""
    if run.supervised:
        exposure.check_same_labels(run, data_dir)
        return own(run)
    try:
        fitted, is_new = current(run, data_dir)
    except GazeError as error:
        advice = "" if _REFIT in str(error) else f"\n{_REFIT}"
        raise GazeError(
            f"{run.path} has no gaze head that is up to date. {error}{advice}"
        ) from error
    # A head that does not name its records cannot be made again, so it is not written over.
    if is_new and (run.path / FILE).exists() and _read(run)[1].records:
        with contextlib.suppress(OSError):  # A read-only work directory fits it each time.
            save(run, fitted)
    return fitted
