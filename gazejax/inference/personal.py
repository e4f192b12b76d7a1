"""Calibrates an estimator from a folder of one person's labelled pictures or videos."""

import contextlib
from pathlib import Path

import numpy as np

from gazejax.data import label_tables, moments, people
from gazejax.data.label_tables import Label
from gazejax.errors import GazeError
from gazejax.inference.estimator import Estimator, Pending
from gazejax.media import files, images, video
from gazejax.readout.calibration import Calibration


def read_samples(source: Path) -> dict[Path, Label]:
    """Each picture or video to which the folder's table gives a gaze or a target."""
    found = files.under(source, f"{images.PICTURES}|{video.VIDEOS}")
    names = [path.relative_to(source).as_posix() for path in found]
    if not (labels := label_tables.read(source, names)):
        raise GazeError(f"{source} must be a folder with a labels.csv at its top.")
    samples = {}
    for name, label in sorted(labels.items()):
        if label.problem:
            raise GazeError(label.problem)
        if label.has_gaze or label.moments:
            if name not in names:
                raise GazeError(
                    f"{label.where} names {name!r}, which is not a picture in {source}."
                )
            samples[source / name] = label
    if not samples:
        raise GazeError(
            f"The table in {source} gives no picture a pitch_deg and a yaw_deg, or a target."
        )
    if len({people.spelling(label.subject) for label in samples.values()} - {""}) > 1:
        raise GazeError(f"The table in {source} names several subjects. A calibration is for one.")
    return samples


def calibrate(estimator: Estimator, samples: dict[Path, Label]) -> int:
    """Returns how many pictures and frames it used."""
    cut = []
    for path, label in samples.items():
        try:
            if label.moments:
                cut += _frames(estimator, path, label.moments)
            else:
                given = label.field("gaze"), label.target(estimator.screen)
                cut.append(estimator.labelled(images.read_image(path), *given))
        except (ValueError, OSError) as error:
            raise GazeError(f"Cannot calibrate on {path}: {error}") from error
    faces, labels = zip(*cut, strict=True)
    answers = estimator.raw_answers(list(faces))
    estimator.calibration = Calibration.checked(answers, np.stack(labels))
    return len(cut)


def _frames(
    estimator: Estimator, path: Path, rows: list[Label]
) -> list[tuple[Pending, np.ndarray]]:
    times, cut = video.frame_times(path), []
    labels = moments.by_frame(
        rows, times, moments.sampled(times, moments.FRAMES_A_SECOND), path.name
    )
    for frame in video.frames(path):
        for label in labels.get(frame.number, []):
            given = label.field("gaze"), label.target(estimator.screen)
            with contextlib.suppress(GazeError):  # A blink, or a frame with no face.
                cut.append(estimator.labelled(frame.image, *given))
    if not cut:
        raise GazeError("none of its labelled frames shows one face with open eyes")
    return cut
