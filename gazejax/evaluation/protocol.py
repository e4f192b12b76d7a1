"""Which images a checkpoint is evaluated on, and how a result is reported."""

import dataclasses
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from scipy import special

from gazejax import geometry
from gazejax.config import defaults
from gazejax.data import record
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.faces.screen import Screen
from gazejax.readout import features
from gazejax.runs import exposure
from gazejax.runs.run import Run


@dataclasses.dataclass(frozen=True)
class Target:
    """Where to evaluate. Whatever is None is as in the run."""

    dataset: str | None = None
    split: str | None = None
    fold: int | None = None
    data_dir: str | None = None


class Evaluation:
    """A checkpoint, a dataset, and labelled test rows of people the checkpoint has never seen."""

    is_unseen = True

    def __init__(self, run: Run, target: Target):
        self.run = run
        config, data_dir = run.config, target.data_dir or run.data_dir
        data = ConfigDict(config.data.to_dict() | {"name": run.dataset})
        if target.dataset and record.resolved_name(target.dataset, data_dir) != run.dataset:
            data = defaults.data_for(target.dataset)
            if config.data.split == data.split == "fold" and config.data.folds == data.folds:
                data.fold = config.data.fold
        given = {"name": target.dataset, "split": target.split, "fold": target.fold}
        data.update({field: value for field, value in given.items() if value is not None})
        self.dataset = Dataset(data.name, data_dir)
        self.loader = features.loader_for(run, self.dataset, "gaze")
        self.split = exposure.split_for(run, self.dataset, data)
        if not len(self.split.test):
            raise GazeError("This split has no test subjects. Choose another with --split.")
        self.test = self.loader.usable(self.split.test)
        exposure.refuse_seen(run, self.dataset, self.split)
        self.features = features.Labelled(run, self.loader)

    def result(self, predictions: np.ndarray, train_subjects: list[str]) -> dict[str, Any]:
        """Scores (draws, test rows, 2) predictions. The spread is the deviation over draws."""
        gaze, subjects = (self.dataset.index[field][self.test] for field in ("gaze", "subject"))
        errors = geometry.angular_error(predictions, gaze)
        by_image, test_subjects = errors.mean(0), self.dataset.subjects(self.test)
        return {
            "error_deg": float(errors.mean()),
            **_screen_errors(self.dataset, self.test, predictions),
            "error_std_deg": float(errors.mean(1).std()),
            "error_interval_deg": interval_over_people(by_image, subjects),
            "correlation": _correlations(predictions, gaze),
            "constant_error_deg": float(geometry.angular_error([0, 0], gaze).mean()),
            "dataset": self.dataset.name.split("/")[0],
            "subset": self.dataset.name.split("/")[1],
            "split": self.split.name,
            "unseen": self.is_unseen,
            "count": len(self.test),
            "step": self.run.checkpoints.newest(),
            "finished": self.run.finished(),
            "train_subjects": train_subjects,
            "test_subjects": test_subjects,
            "error_by_subject": {s: float(by_image[subjects == s].mean()) for s in test_subjects},
            "workdir": str(self.run.path),
        }


def _screen_errors(dataset: Dataset, rows: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """The mean distance on the screen. A gaze that misses its plane counts as its diagonal."""
    if not (screen := Screen.from_json(dataset.metadata.get("screen"))):
        return {}
    index = dataset.index

    def points(angles: np.ndarray) -> np.ndarray:
        vectors = np.einsum(
            "...ni,nij->...nj", geometry.angles_to_vector(angles), index["to_crop"][rows]
        )
        return screen.point(index["eye_position"][rows], vectors)

    distances = np.linalg.norm(points(predictions) - points(index["gaze"][rows]), axis=-1)
    return {"error_mm": float(np.nan_to_num(distances, nan=np.hypot(*screen.size_mm)).mean())}


def interval_over_people(errors: np.ndarray, subjects: np.ndarray) -> list[float] | None:
    """Student's 95% interval for the mean of images' errors, with each person as one sample."""
    person = np.unique(subjects, return_inverse=True)[1]
    if (count := person.max() + 1) < 2:
        return None
    # Each person's pull on the mean. With equal counts, this is the textbook interval.
    pulls = np.bincount(person, errors - errors.mean()) / len(errors)
    half = special.stdtrit(count - 1, 0.975) * np.sqrt(np.sum(pulls**2) * count / (count - 1))
    return [max(float(errors.mean() - half), 0.0), float(errors.mean() + half)]


def _correlations(predictions: np.ndarray, gaze: np.ndarray) -> dict[str, float]:
    """Pearson's, of predictions with labels, as the mean over draws. A constant's is 0."""
    ours, labels = predictions - predictions.mean(1, keepdims=True), gaze - gaze.mean(0)
    sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(labels, axis=0)
    pitch, yaw = np.mean((ours * labels).sum(1) / (sizes + 1e-9), 0).tolist()
    return {"pitch": pitch, "yaw": yaw}


def people_in(result: dict[str, Any]) -> str:
    count = len(result["test_subjects"])
    if result["unseen"]:
        return f"{count} unseen people"
    return f"{count} subjects, whose pictures were in pretraining"


def summary(result: dict[str, Any]) -> str:
    spread = f" ± {result['error_std_deg']:.2f}" if result["draws"] > 1 else ""
    draws = f"{result['draws']} {'picked ' if result.get('picked') else ''}draw(s)"
    checkpoint = f"{result['step']}{'' if result['finished'] else ' of an unfinished run'}"
    lines = [
        f"{result['shots']}-shot error: {result['error_deg']:.2f}{spread} degrees "
        f"(always answering (0, 0): {result['constant_error_deg']:.2f})",
        f"{result['head']} head, {draws}, seed {result['seed']}, checkpoint {checkpoint}; "
        f"{result['dataset']}/{result['subset']}, {result['split']}: "
        f"{result['count']} images of {people_in(result)}",
        "correlation with the labels: pitch {pitch:.2f}, yaw {yaw:.2f}".format(
            **result["correlation"]
        ),
    ]
    if "error_mm" in result:
        lines.append(f"on the screen: {result['error_mm']:.0f} mm")
    if "advice" in result:
        lines.append(result["advice"])
    if interval := result["error_interval_deg"]:
        lines.insert(2, "95% interval over people: {:.2f} to {:.2f} degrees".format(*interval))
    lines += [
        f"The {axis} of the predictions runs against the test labels'. Its sign is probably "
        "flipped in those, or in the labels that the head was fitted on."
        for axis, correlation in result["correlation"].items()
        if correlation < -0.3
    ]
    return "\n  ".join(lines)
