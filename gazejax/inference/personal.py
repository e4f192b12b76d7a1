"""Calibrates an estimator from a folder of one person's labelled pictures."""

from pathlib import Path

import numpy as np

from gazejax.data_builders import files, folder, folder_labels, images, tables
from gazejax.errors import GazeError
from gazejax.inference.estimator import Estimator


def read_samples(source: Path) -> dict[Path, np.ndarray]:
    """Each picture to which the folder's labels.csv gives a gaze."""
    found = files.under(source, r"labels\.csv")
    if [path.parent for path in found] != [source]:
        raise GazeError(f"{source} must be a folder with one labels.csv, at its top.")
    header, lines = tables.read_table(found[0], "image")
    columns = folder_labels.find_columns(header, found[0]).gaze
    names = [path.relative_to(source).as_posix() for path in files.under(source, images.PICTURES)]
    samples, subjects = {}, set()
    for name, row in sorted(folder.match_rows(names, lines, source).items()):
        if (gaze := folder_labels.angles(row, columns)) is None:
            continue
        if name not in names:
            raise GazeError(f"{row.where} names {row.cells['image']!r}, not a picture in {source}.")
        samples[source / name] = gaze
        subjects.add(folder.loosely(row.cells.get("subject", "")))
    if not samples:
        raise GazeError(f"{found[0]} gives no picture a pitch_deg and a yaw_deg.")
    if len(subjects - {""}) > 1:
        raise GazeError(f"{found[0]} names several subjects. A calibration is for one person.")
    return samples


def calibrate(estimator: Estimator, samples: dict[Path, np.ndarray]) -> None:
    cut = []
    for path, gaze in samples.items():
        try:
            cut.append(estimator.labelled_crop(images.read_image(path), gaze))
        except (ValueError, OSError) as error:
            raise GazeError(f"Cannot calibrate on {path}: {error}") from error
    faces, labels = zip(*cut, strict=True)
    estimator.model = estimator.model.calibrated(np.stack(faces), np.stack(labels))
