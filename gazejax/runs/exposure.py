"""What a run has been exposed to: who it trained on and who it holds out, by name and by picture.

Records can be rebuilt, with people added or renamed. A run's split does not move with them.
"""

import contextlib
import dataclasses
import io
import zlib

import numpy as np
from ml_collections import ConfigDict

from gazejax.data import fingerprints, splits
from gazejax.data.dataset import Dataset
from gazejax.errors import DAMAGED_ARRAYS, GazeError
from gazejax.media import stored
from gazejax.parallel import cluster
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir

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


@cluster.lead_only
def note_pictures(run: Run, dataset: Dataset, train: np.ndarray, test: np.ndarray) -> None:
    """Stores the run's pictures, with those that the run that it starts from has seen."""
    seen, parent = np.unique(dataset.fingerprints(train)), run.config.init
    if parent and Workdir(parent).exists():
        seen = np.union1d(pictures(Run.open(parent)).seen, seen)
    labels = _label_checksums(dataset, train) if dataset.is_folder else _NONE
    file = io.BytesIO()
    np.savez(file, **vars(Pictures(seen, np.unique(dataset.fingerprints(test)), labels)))
    run.workdir.write_bytes(FILE, file.getvalue())


def pictures(run: Run) -> Pictures:
    """A run of format 1 stored none. They are read from its records, while those are unchanged."""
    path = run.path / FILE
    if path.exists():
        try:
            with path.open("rb") as file:
                return Pictures(**np.load(file))
        except (*DAMAGED_ARRAYS, TypeError) as error:
            remedy = "Delete it, and the run's pictures are read from its records."
            raise stored.damaged(path, str(error), remedy) from error
    with contextlib.suppress(GazeError):
        dataset = Dataset(run.dataset, run.data_dir)
        if dataset.digest == run.dataset_digest:
            rows = dataset.rows_of(run.train_subjects)
            return Pictures(np.unique(dataset.fingerprints(rows)))
    return Pictures()


def _label_checksums(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    rows = rows[dataset.index["has_gaze"][rows]]
    labelled = zip(dataset.fingerprints(rows)[:, 1], dataset.index["gaze"][rows], strict=True)
    checksums = [zlib.crc32(picture.tobytes() + gaze.tobytes()) for picture, gaze in labelled]
    return np.array(checksums, np.uint64)


def _is_rebuilt(run: Run, dataset: Dataset) -> bool:
    return dataset.digest != run.dataset_digest


def check_same_people(run: Run, dataset: Dataset) -> None:
    """Refuses records that have taken the name of the run's own, but show other people."""
    if not (dataset.is_folder and _is_rebuilt(run, dataset)):
        return
    seen, everyone = pictures(run).seen, np.arange(len(dataset))
    by_picture = fingerprints.among(dataset.fingerprints(everyone), seen).any()
    if not (by_picture if len(seen) else len(dataset.rows_of(run.train_subjects))):
        raise OtherPeople(
            f"The records {dataset.name} were replaced, and show no one whom {run.path} "
            "trained on. Build the run's own again, and these under another --name."
        )


def check_same_labels(run: Run, data_dir: str | None) -> None:
    """Refuses a supervised run, if labels that it trained on have been corrected since."""
    try:
        dataset = Dataset(run.dataset, data_dir or run.data_dir)
        check_same_people(run, dataset)
    except GazeError:  # Without its records, a model still predicts.
        return
    if dataset.is_folder and _is_rebuilt(run, dataset):
        known, rows = pictures(run), np.flatnonzero(dataset.index["has_gaze"])
        now = _label_checksums(dataset, rows)
        trained_on = fingerprints.among(dataset.fingerprints(rows), known.seen)
        gone = len(np.setdiff1d(known.labels, now))
        if changed := min(gone, np.sum(trained_on & ~np.isin(now, known.labels))):
            raise GazeError(
                f"{changed} of the labels that {run.path} trained on have since been changed "
                f"in {dataset.name}. Train it again, in another --workdir."
            )


def _own_split(run: Run, dataset: Dataset, data: ConfigDict) -> splits.Split:
    """The run's split of its own records, as they are now.

    People who were added since are on the training side, unless they may be one of its test people.
    """
    if not dataset.is_folder:  # A public dataset's numbers do not move.
        return splits.split(dataset, data)
    check_same_people(run, dataset)
    held_out = _unseen(run, dataset, data) if run.test_subjects is None else run.test_subjects
    everyone = np.arange(len(dataset))
    if _is_rebuilt(run, dataset):
        renamed = fingerprints.among(dataset.fingerprints(everyone), pictures(run).held_out)
        held_out = dataset.with_kin([*held_out, *dataset.subjects(everyone[renamed])])
    test = dataset.rows_of(held_out)
    name = splits.title(data) if len(test) else splits.NO_TEST
    return splits.Split(name, np.setdiff1d(everyone, test), test)


def _unseen(run: Run, dataset: Dataset, data: ConfigDict) -> list[str]:
    """The test subjects of a run of format 1, which named only those whom it trained on."""
    unseen = set(dataset.subjects(np.arange(len(dataset)))) - set(run.train_subjects)
    if data.split == "none":
        return []
    if dataset.digest == run.dataset_digest:
        return sorted(unseen & set(splits.by_plain_numbers(dataset, data)))
    return sorted(unseen)


def split_for(run: Run | None, dataset: Dataset, data: ConfigDict) -> splits.Split:
    """The split that `data` asks for. Where that is the run's own, it keeps its test people."""
    if run and run.dataset == dataset.name and splits.same(run.config.data, data):
        return _own_split(run, dataset, data)
    return splits.split(dataset, data)


def refuse_seen(run: Run, dataset: Dataset, split: splits.Split) -> None:
    """Refuses to test on anyone whom this run, or a run that it started from, trained on."""
    seen = run.seen_subjects
    splits.refuse_seen(dataset, split, seen)
    if not dataset.is_folder and seen.keys() <= {dataset.metadata["people"]}:
        return  # Within one public dataset, names are sure.
    matched = fingerprints.among(dataset.fingerprints(split.test), pictures(run).seen)
    if matched.any():
        raise GazeError(
            f"Refusing to test on {split.name} of {dataset.name}: {run.path}, or a run that it "
            f"started from, has seen pictures of {', '.join(dataset.subjects(split.test[matched]))}"
            ", under another name."
        )
