"""The table of images that a user should label next."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gazejax.data.dataset import Dataset, blocks
from gazejax.errors import GazeError
from gazejax.evaluation import selection
from gazejax.media import tables
from gazejax.media.video import VIDEOS
from gazejax.parallel import cluster
from gazejax.readout import features
from gazejax.runs.run import Run


def _stills(dataset: Dataset, rows: np.ndarray) -> Iterator[int]:
    """The rows that a labels.csv can name: all but frames of videos."""
    for some in blocks(rows):
        for row, source in zip(some, dataset.sources(some), strict=True):
            if not re.fullmatch(rf"{VIDEOS} frame \d+", source, re.IGNORECASE):
                yield row


def choose(run: Run, dataset: Dataset, rows: np.ndarray, count: int, seed: int) -> list[str]:
    """The sources of `count` unlabelled rows, which fill the gaps between the labelled ones.

    Where every row has a label, it picks as though none had.
    """
    loader, index = features.loader_for(run, dataset), dataset.index
    rows = np.random.default_rng(seed).permutation(loader.usable(rows))
    labelled = index["has_gaze"][rows] & ~index["has_gaze"][rows].all()
    known = rows[labelled][: selection.MOST_PICKS]
    stills = itertools.islice(_stills(dataset, rows[~labelled]), selection.offered(count))
    pool = np.fromiter(stills, int)
    if len(pool) < count:
        raise GazeError(
            f"Cannot pick {count} of {len(pool)} images that could take a label. Test subjects, "
            "labelled images and frames of videos are not picked."
        )
    rows = np.concatenate([known, pool])
    embedded = features.Cache(run, loader)(rows)
    picks = selection.pick(embedded, index["subject"][rows], count, known=len(known))
    return dataset.sources(rows[picks])


def write(path: Path, sources: list[str]) -> None:
    """Rows of a labels.csv, with the angles left empty."""
    if cluster.is_lead():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8-sig", newline="") as file:
            rows = [(tables.path_as_text(source), "", "") for source in sources]
            csv.writer(file).writerows([("image", "pitch_deg", "yaw_deg"), *rows])
