"""Scores a run: by its own head or by a probe, on unseen people or by cross-validation."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gazejax.data import splits
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Evaluation, Target
from gazejax.readout import features, fitted, fitting, teacher
from gazejax.runs import exposure
from gazejax.runs.run import Run

# A result, and the (draws, test rows, 2) predictions behind it.
Scored = tuple[dict[str, Any], np.ndarray]
_MOST_CROSS_VALIDATED, _MOST_FOLDS = 2000, 50


class NoLabels(GazeError):
    """There is nothing to measure an error against. The message says what to label."""


def by_own_head(evaluation: Evaluation, data_dir: str | None = None) -> Scored:
    """By the head that the run predicts with."""
    run = evaluation.run
    own = fitted.own(run) if run.supervised else fitted.load(run, data_dir)
    if not run.supervised and own.records.get("dataset") != run.dataset:
        raise GazeError(
            f"The head of {run.path} may have been fitted on records that show the test people. "
            "Use `gazejax probe`."
        )
    return _by_head(evaluation, own)


def _by_head(evaluation: Evaluation, own: fitting.Fitted) -> Scored:
    run = evaluation.run
    predictions = own.head.gaze_of(evaluation.features, evaluation.test)
    result = evaluation.result(predictions, run.train_subjects)
    kind = "trained" if run.supervised else "geometric" if own.readings else "ridge"
    how = {"shots": own.labels, "draws": 1, "seed": run.config.seed, "head": kind}
    return result | how, predictions


def score(evaluation: Evaluation, probe: Probe) -> Scored:
    return by_own_head(evaluation) if evaluation.run.supervised else probe.score(evaluation)


class CrossValidation(Evaluation):
    """The labelled training rows. Each person's are scored by a head that lacks their labels."""

    is_unseen = False

    def __init__(self, run: Run, dataset: Dataset, train: np.ndarray):
        self.run, self.dataset = run, dataset
        self.loader = features.loader_for(run, dataset, "gaze")
        labelled = np.random.default_rng(0).permutation(self.loader.usable(train))
        self.test = np.sort(labelled[:_MOST_CROSS_VALIDATED])
        left_out = "track" if dataset.is_anonymous else "person"
        self.split = splits.Split(f"leave one {left_out} out", train, self.test)
        self.features = features.Labelled(run, self.loader)

    def score(self) -> Scored:
        run, index = self.run, self.dataset.index
        z, gaze = self.features(self.test), index["gaze"][self.test]
        folds = np.unique(index["subject"][self.test], return_inverse=True)[1] % _MOST_FOLDS
        fewest = len(z) - np.bincount(folds).max()
        taught = fitting.teacher_for(run, self.dataset, self.split.train, fewest)
        predictions = np.zeros((1, *gaze.shape))
        for fold in np.unique(folds):
            others = folds != fold
            helper = taught if others.sum() < teacher.ENOUGH_LABELS else None
            predictions[:, ~others] = fitting.fit_on(run, z[others], gaze[others], helper).gaze(
                z[~others]
            )
        how = {"shots": len(z), "draws": 1, "seed": 0, "head": "geometric" if taught else "ridge"}
        return self.result(predictions, run.train_subjects) | how, predictions


def best_available(
    run: Run, probe: Probe, data_dir: str | None = None
) -> tuple[Evaluation, dict[str, Any], np.ndarray]:
    """The error on the run's test people, or, if they have no labels, by cross-validation."""
    dataset = Dataset(run.dataset, data_dir or run.data_dir)
    split, has_gaze = exposure.split_for(run, dataset, run.config.data), dataset.index["has_gaze"]
    labelled = split.train[has_gaze[split.train]]
    is_taught = len(teacher.readable(dataset, split.train)) > 0
    if has_gaze[split.test].any():
        evaluation = Evaluation(run, Target(data_dir=data_dir))
        if len(labelled) >= max(probe.shots, 2) or run.supervised:
            return evaluation, *score(evaluation, probe)
        if len(labelled) < 2 and not is_taught:
            raise NoLabels("The training subjects have too few labels for a head.")
        with _as_no_labels():
            return evaluation, *_by_head(evaluation, fitting.fit(run, data_dir=data_dir))
    advice = _what_to_label(dataset, split)
    counts = np.unique_counts(dataset.index["subject"][labelled]).counts
    fewest = counts.sum() - counts.max(initial=0)
    if run.supervised or fewest < (1 if is_taught else 2):
        raise NoLabels(advice)
    validation = CrossValidation(run, dataset, split.train)
    with _as_no_labels():
        result, predictions = validation.score()
    return validation, result | {"advice": advice}, predictions


@contextlib.contextmanager
def _as_no_labels() -> Iterator[None]:
    """With so few labels, a head needs the face models, which may be out of reach."""
    try:
        yield
    except GazeError as error:
        raise NoLabels(str(error)) from error


def _what_to_label(dataset: Dataset, split: splits.Split) -> str:
    if len(split.test):
        people = ", ".join(dataset.subjects(split.test))
        return f"For an error on unseen people, label some pictures of {people}, and build again."
    if dataset.is_anonymous or len(dataset.subjects(split.train)) == 1:
        return f"There are no test subjects. {splits.SAY_WHO} Then train again."
    return "There are no test subjects. To hold some out, train with --config.data.split=fold."
