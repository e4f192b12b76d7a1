"""What a run has been exposed to: who it trained on and who it holds out, by name and by picture.

Records can be rebuilt, with people added or renamed. A run's split does not move with them.
"""

import contextlib
import dataclasses
import io
import zlib
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from gazejax import stored
from gazejax.data import fingerprints, splits
from gazejax.data.dataset import Dataset
from gazejax.errors import DAMAGED_ARRAYS, GazeError
from gazejax.workdir import Workdir

FILE = "pictures.npz"
_NONE = np.zeros(0, np.uint64)


class OtherPeople(GazeError):
    """Records that have a run's records' name, but show none of its people."""


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Fingerprints of the pictures that the weights have seen, and of those that are held out.

    `labels` has a checksum of each label that a supervised run trained on.
    """

    seen: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    held_out: np.ndarray = dataclasses.field(default_factory=_NONE.copy)
    labels: np.ndarray = dataclasses.field(default_factory=_NONE.copy)

    def save(self, workdir: Workdir) -> None:
        file = io.BytesIO()
        np.savez(file, **vars(self))
        workdir.write_bytes(FILE, file.getvalue())


def of_rows(dataset: Dataset, rows: np.ndarray, test: np.ndarray, before: Pictures) -> Pictures:
    """A run's pictures, given those of the run that it starts from."""
    seen = np.union1d(before.seen, dataset.fingerprints(rows))
    labels = _label_checksums(dataset, rows) if dataset.is_folder else _NONE
    return Pictures(seen, np.unique(dataset.fingerprints(test)), labels)


def pictures(workdir: Workdir) -> Pictures:
    """A run of format 1 stored none. They are read from its records, while those are unchanged."""
    path = workdir.path / FILE
    if path.exists():
        try:
            with path.open("rb") as file:
                return Pictures(**np.load(file))
        except (*DAMAGED_ARRAYS, TypeError) as error:
            remedy = "Delete it, and the run's pictures are read from its records."
            raise stored.damaged(path, str(error), remedy) from error
    with contextlib.suppress(GazeError):
        dataset = Dataset(workdir.run["dataset"], workdir.run["data_dir"])
        if dataset.digest == workdir.run["dataset_digest"]:
            rows = dataset.rows_of(workdir.run["train_subjects"])
            return Pictures(np.unique(dataset.fingerprints(rows)))
    return Pictures()


def _label_checksums(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    rows = rows[dataset.index["has_gaze"][rows]]
    labelled = zip(dataset.fingerprints(rows)[:, 1], dataset.index["gaze"][rows], strict=True)
    checksums = [zlib.crc32(picture.tobytes() + gaze.tobytes()) for picture, gaze in labelled]
    return np.array(checksums, np.uint64)


def _is_rebuilt(workdir: Workdir, dataset: Dataset) -> bool:
    return dataset.digest != workdir.run["dataset_digest"]


def check_same_people(workdir: Workdir, dataset: Dataset) -> None:
    """Refuses records that have taken the name of the run's own, but show other people."""
    if not (dataset.is_folder and _is_rebuilt(workdir, dataset)):
        return
    seen, everyone = pictures(workdir).seen, np.arange(len(dataset))
    by_picture = fingerprints.among(dataset.fingerprints(everyone), seen).any()
    if not (by_picture if len(seen) else len(dataset.rows_of(workdir.run["train_subjects"]))):
        raise OtherPeople(
            f"The records {dataset.name} were replaced, and show no one whom {workdir.path} "
            "trained on. Build the run's own again, and these under another --name."
        )


def check_same_labels(workdir: Workdir, data_dir: str | None) -> None:
    """Refuses a supervised run, if labels that it trained on have been corrected since."""
    try:
        dataset = Dataset(workdir.run["dataset"], data_dir or workdir.run["data_dir"])
        check_same_people(workdir, dataset)
    except GazeError:  # Without its records, a model still predicts.
        return
    if dataset.is_folder and _is_rebuilt(workdir, dataset):
        known, rows = pictures(workdir), np.flatnonzero(dataset.index["has_gaze"])
        now = _label_checksums(dataset, rows)
        trained_on = fingerprints.among(dataset.fingerprints(rows), known.seen)
        gone = len(np.setdiff1d(known.labels, now))
        if changed := min(gone, np.sum(trained_on & ~np.isin(now, known.labels))):
            raise GazeError(
                f"{changed} of the labels that {workdir.path} trained on have since been changed "
                f"in {dataset.name}. Train it again, in another --workdir."
            )


def own_split(workdir: Workdir, dataset: Dataset, data: ConfigDict) -> splits.Split:
    """The run's split of its own records, as they are now.

    People who were added since are on the training side, unless they may be one of its test people.
    """
    if not dataset.is_folder:  # A public dataset's numbers do not move.
        return splits.split(dataset, data)
    check_same_people(workdir, dataset)
    run = workdir.run
    held_out = run["test_subjects"] if "test_subjects" in run else _unseen(run, dataset, data)
    everyone = np.arange(len(dataset))
    if _is_rebuilt(workdir, dataset):
        renamed = fingerprints.among(dataset.fingerprints(everyone), pictures(workdir).held_out)
        held_out = dataset.with_kin([*held_out, *dataset.subjects(everyone[renamed])])
    test = dataset.rows_of(held_out)
    name = splits.title(data) if len(test) else splits.NO_TEST
    return splits.Split(name, np.setdiff1d(everyone, test), test)


def _unseen(run: dict[str, Any], dataset: Dataset, data: ConfigDict) -> list[str]:
    """The test subjects of a run of format 1, which named only those whom it trained on."""
    unseen = set(dataset.subjects(np.arange(len(dataset)))) - set(run["train_subjects"])
    if data.split == "none":
        return []
    if dataset.digest == run["dataset_digest"]:
        return sorted(unseen & set(splits.by_plain_numbers(dataset, data)))
    return sorted(unseen)


def refuse_seen(workdir: Workdir, dataset: Dataset, split: splits.Split) -> None:
    """Refuses to test on anyone whom this run, or a run that it started from, trained on."""
    seen = workdir.run["seen_subjects"]
    splits.refuse_seen(dataset, split, seen)
    if not dataset.is_folder and seen.keys() <= {dataset.metadata["people"]}:
        return  # Within one public dataset, names are sure.
    matched = fingerprints.among(dataset.fingerprints(split.test), pictures(workdir).seen)
    if matched.any():
        raise GazeError(
            f"Refusing to test on {split.name} of {dataset.name}: {workdir.path}, or a run that it "
            f"started from, has seen pictures of {', '.join(dataset.subjects(split.test[matched]))}"
            ", under another name."
        )
