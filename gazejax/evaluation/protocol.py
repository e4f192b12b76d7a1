"""Which images a checkpoint is evaluated on, and how a result is reported."""

import dataclasses
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from gazejax import geometry
from gazejax.config import defaults
from gazejax.data import splits
from gazejax.data.record import full_name
from gazejax.data_builders.build import open_dataset
from gazejax.errors import GazeError
from gazejax.evaluation import features
from gazejax.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class Target:
    """Where to evaluate. Whatever is None is as in the run."""

    dataset: str | None = None
    split: str | None = None
    fold: int | None = None
    data_dir: str | None = None


class Protocol:
    """A checkpoint, a dataset, and labelled test rows of people the checkpoint has never seen."""

    def __init__(self, workdir: Workdir, target: Target):
        self.workdir = workdir
        config = workdir.config
        data = ConfigDict(config.data.to_dict())
        if target.dataset and full_name(target.dataset) != full_name(data.name):
            data = defaults.data_for(target.dataset)
            if config.data.split == data.split == "fold" and config.data.folds == data.folds:
                data.fold = config.data.fold
        given = {"name": target.dataset, "split": target.split, "fold": target.fold}
        data.update({field: value for field, value in given.items() if value is not None})
        self.dataset = open_dataset(data.name, target.data_dir or workdir.run["data_dir"])
        self.loader = features.loader_for(workdir, self.dataset, "gaze")
        self.split = splits.split(self.dataset, data)
        if not len(self.split.test):
            raise GazeError("This split has no test subjects. Choose another with --split.")
        self.test = self.loader.usable(self.split.test)
        splits.refuse_seen(self.dataset, self.split, workdir.run["seen_subjects"])
        self.features = features.Labelled(workdir, self.loader)

    def result(self, predictions: np.ndarray, train_subjects: list[str]) -> dict[str, Any]:
        """Scores (draws, test rows, 2) predictions. The spread is the deviation over draws."""
        gaze, subjects = (self.dataset.index[field][self.test] for field in ("gaze", "subject"))
        errors = geometry.angular_error(predictions, gaze)
        by_image, test_subjects = errors.mean(0), self.dataset.subjects(self.test)
        return {
            "error_deg": float(errors.mean()),
            "error_std_deg": float(errors.mean(1).std()),
            "constant_error_deg": float(geometry.angular_error([0, 0], gaze).mean()),
            "dataset": self.dataset.name.split("/")[0],
            "subset": self.dataset.name.split("/")[1],
            "split": self.split.name,
            "count": len(self.test),
            "step": self.workdir.final_step(),
            "train_subjects": train_subjects,
            "test_subjects": test_subjects,
            "error_by_subject": {s: float(by_image[subjects == s].mean()) for s in test_subjects},
            "workdir": str(self.workdir.path),
        }


def summary(result: dict[str, Any]) -> str:
    spread = f" ± {result['error_std_deg']:.2f}" if result["draws"] > 1 else ""
    draws = f"{result['draws']} {'picked ' if result.get('picked') else ''}draw(s)"
    return (
        f"{result['shots']}-shot error: {result['error_deg']:.2f}{spread} degrees "
        f"(always answering (0, 0): {result['constant_error_deg']:.2f})\n"
        f"  {result['head']} head, {draws}, seed {result['seed']}, checkpoint "
        f"{result['step']}; {result['dataset']}/{result['subset']}, {result['split']}: "
        f"{result['count']} images of {len(result['test_subjects'])} unseen people"
    )
