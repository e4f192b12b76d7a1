"""The table of images that a user should label next."""

import contextlib
import csv
import itertools
import re
from pathlib import Path

import numpy as np
from PIL import Image

from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.evaluation import selection
from gazejax.media import files, images, tables, video
from gazejax.parallel import cluster
from gazejax.readout import features
from gazejax.runs.run import Run

_FRAME = re.compile(
    rf"(?P<file>{video.VIDEOS}) frame (?P<frame>\d+)(?: face (?P<face>\d+))?", re.IGNORECASE
)


def choose(run: Run, dataset: Dataset, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` unlabelled rows, which fill the gaps between the labelled ones.

    Where every row has a label, it picks as though none had.
    """
    loader, index = features.loader_for(run, dataset), dataset.index
    rows = np.random.default_rng(seed).permutation(loader.usable(rows))
    labelled = index["has_gaze"][rows] & ~index["has_gaze"][rows].all()
    known = rows[labelled][: selection.MOST_PICKS]
    pool = rows[~labelled][: selection.offered(count)]
    if len(pool) < count:
        raise GazeError(
            f"Cannot pick {count} of {len(pool)} images that could take a label. Test subjects "
            "and labelled images are not picked."
        )
    rows = np.concatenate([known, pool])
    embedded = features.Cache(run, loader)(rows)
    picks = selection.pick(embedded, index["subject"][rows], count, known=len(known))
    return rows[picks]


def pictures_folder(table: Path) -> Path:
    """Where a table's pictures go. `build` passes over such a name, as it does over overlays."""
    return table.with_name(f"{table.stem}{files.OVERLAY_MARK}.pictures")


@cluster.lead_only
def write(path: Path, dataset: Dataset, rows: np.ndarray) -> None:
    """Rows of a labels.csv with the angles left empty, and a picture to look at for each."""
    places = [_place(source) for source in dataset.sources(rows)]
    folder = pictures_folder(path)
    folder.mkdir(parents=True, exist_ok=True)
    wholes = _whole_pictures(dataset, places)
    for number, (face, whole) in enumerate(zip(dataset.images(rows), wholes, strict=True), 1):
        picture = Image.fromarray(face if whole is None else whole)
        if places[number - 1]["face"]:  # It shows which of several faces is meant.
            picture.paste(Image.fromarray(face))
        picture.save(folder / f"{number:03d}.jpg", quality=95)
    columns = [name for name in ("image", "frame", "face") if any(place[name] for place in places)]
    with path.open("x", encoding="utf-8-sig", newline="") as file:
        table = csv.DictWriter(file, [*columns, "pitch_deg", "yaw_deg"], extrasaction="ignore")
        table.writeheader()
        table.writerows(place | {"image": tables.path_as_text(place["image"])} for place in places)


def _place(source: str) -> dict[str, str]:
    if frame := _FRAME.fullmatch(source):
        return {"image": frame["file"], "frame": frame["frame"], "face": frame["face"] or ""}
    return {"image": source, "frame": "", "face": ""}


def _whole_pictures(dataset: Dataset, places: list[dict[str, str]]) -> list[np.ndarray | None]:
    """The upright pictures that labels refer to, where the source folder still has them."""
    found: dict[tuple[str, str], np.ndarray] = {}
    for name in {place["image"] for place in places} if dataset.metadata.get("source") else ():
        path = Path(dataset.metadata["source"], name)
        wanted = {place["frame"] for place in places if place["image"] == name}
        with contextlib.suppress(OSError, ValueError):
            if wanted == {""}:
                found[name, ""] = _reduced(images.read_image(path))
                continue
            for frame in itertools.islice(video.frames(path), max(map(int, wanted)) + 1):
                if str(frame.number) in wanted:
                    found[name, str(frame.number)] = _reduced(frame.image)
    return [found.get((place["image"], place["frame"])) for place in places]


def _reduced(image: np.ndarray) -> np.ndarray:
    """At most 1,920 pixels a side, so that hundreds fit in memory."""
    picture = Image.fromarray(image)
    picture.thumbnail((1920, 1920))
    return np.asarray(picture)
