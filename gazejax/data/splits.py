"""Splits by subject, and seeded draws of labels from the training side."""

import dataclasses
import re

import numpy as np
from ml_collections import ConfigDict

from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError


@dataclasses.dataclass(frozen=True)
class Split:
    """Rows of a dataset. No subject has rows on both sides."""

    name: str
    train: np.ndarray
    test: np.ndarray


def subject_numbers(subjects: list[str]) -> np.ndarray:
    """The number in names such as 0007 or p07. Other names count up in sorted order."""
    matches = [match for subject in subjects if (match := re.match(r"(\D*)(\d{1,9})", subject))]
    if len(matches) == len(subjects) and len({match[1] for match in matches}) == 1:
        return np.array([int(match[2]) for match in matches])
    return np.argsort(np.argsort(subjects))


def split(dataset: Dataset, data: ConfigDict) -> Split:
    """The split that the config's `data` section asks for."""
    subjects, subject_of_row = np.unique(dataset.index["subject"], return_inverse=True)
    trainable = dataset.index["split"] == "train"
    if data.split == "official":
        name = f"official {data.test_split}"
        test = dataset.index["split"] == data.test_split
        if not test.any():
            raise GazeError(
                f"{dataset.name} has no official {data.test_split!r} split, only "
                f"{', '.join(dataset.metadata['splits'])}. Use --config.data.split=fold."
            )
    elif data.split in ("fold", "person"):
        folds = subject_numbers(subjects.tolist())[subject_of_row]
        name = f"person {data.fold}"
        if data.split == "fold":
            folds, name = folds % data.folds, f"fold {data.fold} of {data.folds}"
        test = trainable & (folds == data.fold)
        if not test.any():
            raise GazeError(
                f"{dataset.name} has no subject in {name}. Set --config.data.fold to one of "
                f"{', '.join(map(str, np.unique(folds[trainable])))}."
            )
    elif data.split == "none":
        name, test = "no test subjects", np.zeros(len(dataset), bool)
    else:
        raise GazeError(f"data.split is {data.split!r}; choose from fold, person, official, none.")

    train = trainable & ~np.isin(subject_of_row, subject_of_row[test])
    if not train.any():
        raise GazeError(
            f"{name.capitalize()} leaves {dataset.name} no subject to train on. "
            "To train on everyone, with no test, use --config.data.split=none."
        )
    return Split(name, np.flatnonzero(train), np.flatnonzero(test))


def draw_shots(pool: int, shots: int, seed: int, draws: int = 1) -> np.ndarray:
    """(draws, shots) positions in a pool. A draw is the same however many others are made."""
    if not 2 <= shots <= pool:
        raise GazeError(
            f"Cannot draw {shots} labels: the training subjects have {pool} labelled images, "
            "and a head needs at least 2."
        )
    generators = (np.random.default_rng([seed, draw]) for draw in range(draws))
    return np.stack([generator.choice(pool, shots, replace=False) for generator in generators])


def refuse_seen(dataset: Dataset, split: Split, seen: dict[str, list[str]]) -> None:
    """`seen` lists, for each dataset's people, the subjects whom some weights have trained on."""
    known = set(seen.get(dataset.metadata["people"], []))
    if leaked := sorted(known.intersection(dataset.subjects(split.test))):
        raise GazeError(
            f"Refusing to test on {split.name} of {dataset.name}: the checkpoint, or a run that "
            f"it started from, has seen the subjects {', '.join(leaked)}."
        )
