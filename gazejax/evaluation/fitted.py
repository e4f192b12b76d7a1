"""The one head that a run predicts with: its own, or else a ridge fitted on its labels."""

import dataclasses
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from gazejax import checkpoints, cluster
from gazejax.data import splits
from gazejax.data.dataset import Dataset
from gazejax.data.record import full_name
from gazejax.data_builders.build import open_dataset
from gazejax.errors import GazeError
from gazejax.evaluation import features, heads
from gazejax.evaluation.shots import Shots
from gazejax.methods.supervised import Supervised
from gazejax.workdir import Workdir

FILE = "head.json"
# More labels would not improve a linear head, and would not fit in memory at 2,048 features.
MOST_LABELS = 20_000


@dataclasses.dataclass(frozen=True)
class Fitted:
    """`crop` says how the faces that it was fitted on were cut."""

    head: heads.Heads
    crop: dict[str, Any]
    labels: int


def training_side(
    workdir: Workdir, name: str | None, data_dir: str | None
) -> tuple[Dataset, np.ndarray]:
    """The run's dataset and the rows of its training subjects, or another and all of its own."""
    data = ConfigDict(workdir.config.data.to_dict())
    if name and full_name(name) != full_name(data.name):
        data.name, data.split = name, "none"
    dataset = open_dataset(data.name, data_dir or workdir.run["data_dir"])
    return dataset, splits.split(dataset, data).train


def fit(workdir: Workdir, name: str | None = None, data_dir: str | None = None) -> Fitted:
    """Fits a ridge on the labels of the run's training subjects, or of another dataset."""
    dataset, rows = training_side(workdir, name, data_dir)
    loader = features.loader_for(workdir, dataset, "gaze")
    rows = loader.usable(rows)
    rows = rows[splits.draw_shots(len(rows), max(min(len(rows), MOST_LABELS), 2), 0)[0]]
    embedded = features.Labelled(workdir, loader)(rows)
    odd = heads.odd_half(embedded.shape[1]) if workdir.mirrored else None
    head = heads.fit_gaze(Shots.of(embedded[None], dataset.index["gaze"][rows][None]), "ridge", odd)
    return Fitted(head, dataset.crop(rows), len(rows))


def save(workdir: Workdir, fitted: Fitted) -> None:
    if workdir.run["supervised"]:
        raise GazeError(f"{workdir.path} trained its own head, and predicts with that.")
    stored = {
        "checkpoint": workdir.checkpoint_identity(),
        "crop": fitted.crop,
        "labels": fitted.labels,
    }
    values = {name: value.tolist() for name, value in dataclasses.asdict(fitted.head).items()}
    workdir.write_json(FILE, stored | values)


def saved(workdir: Workdir) -> Fitted | None:
    """The head that was saved for the newest checkpoint."""
    stored = workdir.read_json(FILE) if (workdir.path / FILE).exists() else {}
    if not all(cluster.gather(stored.get("checkpoint") == workdir.checkpoint_identity())):
        return None
    head = heads.Heads(np.array(stored["weights"]), np.array(stored["bias"]))
    return Fitted(head, stored["crop"], stored["labels"])


def own(workdir: Workdir) -> Fitted:
    """A supervised run's head."""
    if not workdir.run["supervised"]:
        raise GazeError(f"{workdir.path} trained no gaze head. Use `gazejax probe`.")
    method = checkpoints.load_method(workdir)
    assert isinstance(method, Supervised)
    return Fitted(heads.Heads(*method.affine_head()), workdir.crop, workdir.run["train_images"])


def load(workdir: Workdir, data_dir: str | None = None) -> Fitted:
    """Where the newest checkpoint has no saved head, this fits one from the records."""
    if workdir.run["supervised"]:
        return own(workdir)
    try:
        return saved(workdir) or fit(workdir, data_dir=data_dir)
    except GazeError as error:
        raise GazeError(
            f"{workdir.path} has no gaze head, and none could be fitted. {error}\n"
            "Fit one on labelled records with `gazejax fit --workdir=W --dataset=NAME`."
        ) from error
