"""The one head that a run predicts with: its own, or else a ridge fitted on its labels."""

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
from gazejax.media import crop_kinds, stored
from gazejax.parallel import cluster
from gazejax.readout import features, heads
from gazejax.readout.shots import Shots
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

    `records` holds the name, folder and digest of the records whose labels those were.
    """

    head: heads.Heads
    crop: crop_kinds.Crop
    labels: int
    records: dict[str, str] = dataclasses.field(default_factory=dict)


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
    """Fits a ridge on the labels of the run's training subjects, or of another dataset."""
    dataset, rows = training_side(run, name, data_dir)
    loader = features.loader_for(run, dataset, "gaze")
    rows = loader.usable(rows)
    rows = rows[splits.draw_shots(len(rows), max(min(len(rows), MOST_LABELS), 2), 0)[0]]
    embedded = features.Labelled(run, loader)(rows)
    odd = symmetry.is_odd(embedded.shape[1]) if run.mirrored else None
    head = heads.fit_gaze(Shots.of(embedded[None], dataset.index["gaze"][rows][None]), "ridge", odd)
    folder = str(data_root(data_dir or run.data_dir))
    records = {
        "dataset": dataset.name,
        # Empty for the run's own, which a resumed run may be told has moved.
        "data_dir": "" if folder == run.data_dir else folder,
        "digest": dataset.digest,
        "source": dataset.metadata.get("source", ""),
    }
    crop = dataset.crop_of(rows)
    crop = dataclasses.replace(crop, grey=crop.grey or run.crop.grey)
    return Fitted(head, crop, len(rows), records)


def save(run: Run, fitted: Fitted) -> None:
    if run.supervised:
        raise GazeError(f"{run.path} trained its own head, and predicts with that.")
    about: dict[str, Any] = {
        "checkpoint": run.checkpoints.identity(),
        "crop": fitted.crop.to_json(),
    }
    about |= {"labels": fitted.labels, "records": fitted.records}
    values = {name: value.tolist() for name, value in dataclasses.asdict(fitted.head).items()}
    if cluster.is_lead():
        run.workdir.write_json(FILE, about | values)


def _read(run: Run) -> tuple[str, Fitted]:
    """The saved head, after the checkpoint that it belongs to."""
    about = run.workdir.read_json(FILE, _FIELDS, _REFIT)
    with stored.interpreting(run.path / FILE, _REFIT):
        crop = crop_kinds.from_json({"size": run.crop.size} | about["crop"])
        head = heads.Heads(np.array(about["weights"], float), np.array(about["bias"], float))
        (_, width, outputs), bias = head.weights.shape, head.bias.reshape(1, 1, -1)
        if outputs not in (2, 3) or bias.size != outputs:
            raise ValueError("its weights and bias do not fit each other")
        if run.config.model.features not in (0, width):
            raise ValueError("its weights do not fit the run's features")
    return about["checkpoint"], Fitted(head, crop, about["labels"], about.get("records", {}))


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


def bring_up_to_date(run: Run, has_labels: bool) -> None:
    """At the end of training. A head that cannot be fitted again stays as it is."""
    if not (has_labels or (run.path / FILE).exists()):
        return
    try:
        fitted, is_new = current(run)
    except GazeError as error:
        print(f"{run.path} has no head for this checkpoint. {error} {_REFIT}", file=sys.stderr)
        return
    cluster.barrier()  # Every process has read the old head before the lead replaces it.
    if is_new:
        save(run, fitted)


def own(run: Run) -> Fitted:
    """A supervised run's head."""
    if not run.supervised:
        raise GazeError(f"{run.path} trained no gaze head. Use `gazejax probe`.")
    from gazejax.runs import checkpoints  # Slow to import, and a probe does without it.

    method: Any = checkpoints.load_method(run)
    return Fitted(heads.Heads(*method.affine_head()), run.crop, run.train_images)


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
