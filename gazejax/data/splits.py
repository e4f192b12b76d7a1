"""Splits by subject, and seeded draws of labels from the training side."""

import dataclasses
import re

import numpy as np
from ml_collections import ConfigDict

from gazejax.data import people
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError, one_of

# For each dataset's people, the subjects whom some weights have trained on.
Seen = dict[str, list[str]]
NO_TEST = "no test subjects"
SAY_WHO = (
    "Say who is who: build again with a folder for each person, a --subject_pattern, or a subject "
    "column in labels.csv."
)

# The labelled subjects of SwAT's semi-supervised runs on ETH-XGaze.
SUBJECT_LISTS = {
    "xgaze10": "3,32,48,52,80,88,101,109",
    "xgaze30": "0,3,8,9,13,24,28,32,33,36,38,40,45,48,52,62,79,80,88,92,101,103,109,111",
}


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


def by_plain_numbers(dataset: Dataset, data: ConfigDict) -> list[str]:
    """The subjects whose own number puts them in the test fold, whoever else they may be."""
    subjects = np.unique(dataset.index["subject"])
    return subjects[_folds(subject_numbers(subjects.tolist()), data) == data.fold].tolist()


def _folds(numbers: np.ndarray, data: ConfigDict) -> np.ndarray:
    return numbers % data.folds if data.split == "fold" else numbers


def _fold_of_row(dataset: Dataset, data: ConfigDict) -> np.ndarray:
    subjects, subject_of_row = np.unique(dataset.index["subject"], return_inverse=True)
    if not dataset.is_folder:
        return _folds(subject_numbers(subjects.tolist()), data)[subject_of_row]
    # Of subjects who may be one person, the first stands for all.
    first = {subject: group[0] for group in dataset.together for subject in group}
    persons, person = np.unique([first.get(s, s) for s in subjects.tolist()], return_inverse=True)
    numbers = subject_numbers(persons.tolist())
    # Numbers such as a year, or 10, 20 and 30, do not tell a user's people apart.
    if len(set(numbers)) < len(numbers) or len(set(_folds(numbers, data))) == 1:
        numbers = np.arange(len(persons))
    return _folds(numbers, data)[person][subject_of_row]


def _people_count(dataset: Dataset) -> int:
    if dataset.is_anonymous:
        return 1
    doubles = sum(len(group) - 1 for group in dataset.together)
    return len(np.unique(dataset.index["subject"])) - doubles


def same(first: ConfigDict, second: ConfigDict) -> bool:
    """Whether two `data` sections ask for the same split."""
    return all(first[field] == second[field] for field in ("split", "fold", "folds", "test_split"))


def title(data: ConfigDict) -> str:
    return f"{data.split} {data.fold}" + (f" of {data.folds}" if data.split == "fold" else "")


def folds_present(dataset: Dataset, data: ConfigDict) -> list[int]:
    return np.unique(_fold_of_row(dataset, data)[dataset.index["split"] == "train"]).tolist()


def split(dataset: Dataset, data: ConfigDict) -> Split:
    """The split that the config's `data` section asks for."""
    one_of(data.split, ("fold", "person", "official", "none", "all"), "The split")
    subjects, trainable = dataset.index["subject"], dataset.index["split"] == "train"
    if data.split == "official":
        name = f"official {data.test_split}"
        test = dataset.index["split"] == data.test_split
        if not test.any():
            raise GazeError(
                f"{dataset.name} has no official {data.test_split!r} split, only "
                f"{', '.join(dataset.metadata['splits'])}. Use --config.data.split=fold."
            )
    elif data.split == "none" or (data.split != "all" and _people_count(dataset) == 1):
        name, test = NO_TEST, np.zeros(len(dataset), bool)
    elif data.split in ("fold", "person"):
        name = title(data)
        test = trainable & (_fold_of_row(dataset, data) == data.fold)
        if not test.any():
            raise GazeError(
                f"{dataset.name} has no subject in {name}. Set --config.data.fold to one of "
                f"{', '.join(map(str, folds_present(dataset, data)))}."
            )
    elif dataset.is_anonymous:
        raise GazeError(f"No one in {dataset.name} can be called unseen. {SAY_WHO}")
    else:
        return Split("all subjects", np.array([], int), np.arange(len(dataset)))

    train = trainable & ~np.isin(subjects, np.unique(subjects[test]))
    if not train.any():
        raise GazeError(
            f"{name.capitalize()} leaves {dataset.name} no subject to train on. "
            "To train on everyone, with no test, use --config.data.split=none."
        )
    return Split(name, np.flatnonzero(train), np.flatnonzero(test))


def of_subjects(dataset: Dataset, rows: np.ndarray, wanted: str) -> np.ndarray:
    """The rows of a named list of subjects, or of names or numbers with commas between them."""
    everyone = dataset.subjects(np.arange(len(dataset)))
    names = dict(zip(map(str, subject_numbers(everyone)), everyone, strict=True))
    names |= {subject: subject for subject in everyone}
    listed = [name.strip() for name in SUBJECT_LISTS.get(wanted, wanted).split(",")]
    available = dataset.subjects(rows)
    if missing := [name for name in listed if names.get(name) not in available]:
        raise GazeError(
            f"data.subjects lists {', '.join(missing)}, who are not among the training subjects of "
            f"this split of {dataset.name}."
        )
    return rows[np.isin(dataset.index["subject"][rows], [names[name] for name in listed])]


def draw_shots(pool: int, shots: int, seed: int, draws: int = 1) -> np.ndarray:
    """(draws, shots) positions in a pool. A draw is the same however many others are made."""
    if not 2 <= shots <= pool:
        raise GazeError(
            f"Cannot draw {shots} labels: the training subjects have {pool} labelled images, "
            "and a head needs at least 2."
        )
    generators = (np.random.default_rng([seed, draw]) for draw in range(draws))
    return np.stack([generator.choice(pool, shots, replace=False) for generator in generators])


def _own_folder(dataset: Dataset) -> list[str]:
    """A further key for a user's folder, whose subjects a rebuild can rename."""
    return [f"folder:{dataset.name.split('/')[0]}"] if dataset.is_folder else []


def add_seen(dataset: Dataset, rows: np.ndarray, seen: Seen) -> Seen:
    keys, subjects = [dataset.metadata["people"], *_own_folder(dataset)], dataset.subjects(rows)
    if dataset.is_anonymous:  # The folder may be named after its one person.
        subjects.append(dataset.metadata["anonymous"])
    return seen | {key: sorted({*seen.get(key, []), *subjects}) for key in keys}


def refuse_seen(dataset: Dataset, split: Split, seen: Seen) -> None:
    known = set(seen.get(dataset.metadata["people"], []))
    refusal = f"Refusing to test on {split.name} of {dataset.name}: the checkpoint, or a run that "
    tested = dataset.with_kin(dataset.subjects(split.test))
    if dataset.is_folder:  # Another folder may spell a person's name in another way.
        spelled = {tuple(people.personal_words(name)) for name in tested} - {()}
        elsewhere = known.difference(dataset.subjects(np.arange(len(dataset))))
        tested += [name for name in elsewhere if tuple(people.personal_words(name)) in spelled]
    if leaked := sorted(known.intersection(tested)):
        raise GazeError(f"{refusal}it started from, has seen the subjects {', '.join(leaked)}.")
    trained_on = {subject for key in _own_folder(dataset) for subject in seen.get(key, [])}
    if len(split.test) and (gone := trained_on - set(dataset.subjects(np.arange(len(dataset))))):
        raise GazeError(
            f"{refusal}it started from, trained on {', '.join(sorted(gone))}, whom the rebuilt "
            "records no longer name, and who may now be test subjects. If these are other people, "
            "build them with another --name."
        )
