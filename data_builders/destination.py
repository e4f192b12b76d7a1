"""Decides whether a build may take the place of what is already at its records' path."""

import re
from pathlib import Path

import numpy as np
from etils import epath

from gazejax.data import fingerprints, record
from gazejax.data.dataset import Dataset, NewerFormat
from gazejax.errors import GazeError

_OWN_FILE = re.compile(
    r"(gazejax|dataset_info|features|skipped)\.json|index\.npz|.*\.array_record-\d+-of-\d+|\..*"
)


def earlier_records(path: epath.Path, name: str) -> Dataset | None:
    """The records that are there, if any can be read. Anyone else's files are refused."""
    held = [file.name for file in path.iterdir()] if path.exists() else []
    if held and not (record.METADATA_FILE in held and all(map(_OWN_FILE.fullmatch, held))):
        raise GazeError(
            f"{path} holds files that are not gazejax's records. Move them, or use another --name."
        )
    try:
        return Dataset(name, path=path) if held else None
    except NewerFormat:
        raise
    except (GazeError, OSError):
        return None  # Building again is the remedy for damaged records.


def check_source(earlier: Dataset, source: Path) -> None:
    """Before the work: refuses another folder than the one that these records still come from."""
    before = Path(earlier.metadata.get("source", source))
    if earlier.is_folder and before != source and before.exists():
        raise _other_records(earlier, f"were built from {before}")


def check_people(earlier: Dataset, new: Dataset) -> None:
    """After it: the new records must show most of the old ones' people, by their pictures."""
    if not earlier.is_folder and new.metadata["people"] == earlier.metadata["people"]:
        return
    if earlier.metadata.get("source") == new.metadata["source"]:
        return
    rows, now = np.arange(len(earlier)), new.fingerprints(np.arange(len(new)))
    try:
        kept = earlier.subjects(rows[fingerprints.among(earlier.fingerprints(rows), now)])
    except GazeError:
        return
    if 2 * len(kept) < len(earlier.subjects(rows)):
        raise _other_records(earlier, "show other pictures")


def _other_records(earlier: Dataset, how: str) -> GazeError:
    return GazeError(
        f"The records {earlier.name} exist, and {how}. Runs may depend on them. Keep both with "
        "--name=OTHER, or give --replace."
    )
