"""Calibrates an estimator from a folder of one person's labelled pictures."""

from pathlib import Path

import numpy as np

from gazejax.data import label_tables, people
from gazejax.errors import GazeError
from gazejax.inference.estimator import Estimator
from gazejax.media import files, images
from gazejax.readout.calibration import Calibration


def read_samples(source: Path) -> dict[Path, np.ndarray]:
    """Each picture to which the folder's table gives a gaze."""
    names = [path.relative_to(source).as_posix() for path in files.under(source, images.PICTURES)]
    if not (labels := label_tables.read(source, names)):
        raise GazeError(f"{source} must be a folder with a labels.csv at its top.")
    samples, subjects = {}, set()
    for name, label in sorted(labels.items()):
        if (gaze := label.field("gaze")) is None:
            continue
        if name not in names:
            raise GazeError(f"{label.where} names {name!r}, which is not a picture in {source}.")
        samples[source / name] = gaze
        subjects.add(people.spelling(label.subject))
    if not samples:
        raise GazeError(f"The table in {source} gives no picture a pitch_deg and a yaw_deg.")
    if len(subjects - {""}) > 1:
        raise GazeError(f"The table in {source} names several subjects. A calibration is for one.")
    return samples


def calibrate(estimator: Estimator, samples: dict[Path, np.ndarray]) -> None:
    cut = []
    for path, gaze in samples.items():
        try:
            cut.append(estimator.labelled(images.read_image(path), gaze))
        except (ValueError, OSError) as error:
            raise GazeError(f"Cannot calibrate on {path}: {error}") from error
    faces, labels = zip(*cut, strict=True)
    estimator.calibration = Calibration.checked(
        estimator.raw_answers(list(faces)), np.stack(labels)
    )
