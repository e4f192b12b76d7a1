"""The one head that a run predicts with: its own, or a fitted one that is kept up to date."""

import contextlib
import sys
from typing import Any

import numpy as np

from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.faces.screen import Screen
from gazejax.media import stored
from gazejax.parallel import cluster
from gazejax.readout import heads, teacher
from gazejax.readout.fitting import Fitted, fit
from gazejax.runs import exposure
from gazejax.runs.run import Run

FILE = "head.json"
_FIELDS = {"checkpoint": str, "crop": {"kind": str}, "labels": int, "weights": list, "bias": list}
_REFIT = "Fit one on labelled records with `gazejax fit --workdir=W [--dataset=NAME]`."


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
