"""Gathers what a report says of one run."""

import base64
import dataclasses
from typing import Any

import numpy as np

from gazejax import geometry
from gazejax.data import record
from gazejax.errors import GazeError
from gazejax.evaluation import analysis, scoring
from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Evaluation, people_in
from gazejax.runs.run import Run

SHOTS = (10, 25, 50, 100, 200, 400)
EXAMPLES = 8
_PICTURE_ORDER = ("view", "second_view", "target", "reconstruction")


@dataclasses.dataclass(eq=False)
class Section:
    """Where the run cannot be evaluated, `problem` says why."""

    run: Run
    name: str
    analysis: dict[str, Any]
    problem: str = ""
    people: str = ""
    by_shots: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    pictures: dict[str, str] = dataclasses.field(default_factory=dict)
    examples: dict[str, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)


def data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def gather(run: Run, name: str, data_dir: str | None, faces: bool) -> Section:
    run.checkpoints.newest()  # A folder that holds no run is a mistake, not a section of the page.
    section = Section(run, name, {"curves": analysis.curves(run)})
    if faces:
        files = {file.stem: file for file in (run.path / "pictures").glob("*.png")}
        order = dict.fromkeys([*filter(files.__contains__, _PICTURE_ORDER), *sorted(files)])
        section.pictures = {stem: data_url(files[stem].read_bytes(), "png") for stem in order}
    try:
        probe = Probe.of(run.config)
        evaluation, result, predictions = scoring.best_available(run, probe, data_dir)
    except GazeError as error:
        section.problem = str(error)
        return section
    section.analysis = analysis.analyze(evaluation, result, predictions)
    section.people = people_in(result)
    if evaluation.is_unseen:
        section.by_shots = [result] if run.supervised else _by_shots(evaluation, probe, result)
    if faces:
        errors = geometry.angular_error(
            predictions[0], evaluation.dataset.index["gaze"][evaluation.test]
        )
        ranked = errors.argsort()
        count = min(EXAMPLES, max(len(ranked) // 2, 1))
        for title, chosen in (("Best", ranked[:count]), ("Worst", ranked[::-1][:count])):
            section.examples[title] = [
                _example(evaluation, evaluation.test[i], predictions[0, i]) | {"error": errors[i]}
                for i in chosen
            ]
    return section


def _by_shots(evaluation: Evaluation, probe: Probe, known: dict[str, Any]) -> list[dict[str, Any]]:
    """The probe's result at each of SHOTS that the labels allow. One of them may be `known`."""
    labels = evaluation.dataset.index["has_gaze"][evaluation.split.train].sum()
    return [
        known if shots == probe.shots else dataclasses.replace(probe, shots=shots)(evaluation)
        for shots in SHOTS
        if shots <= labels
    ]


def _example(evaluation: Evaluation, row: int, predicted: np.ndarray) -> dict[str, Any]:
    index, (height, width) = evaluation.dataset.index, evaluation.dataset.size
    known = index["has_eye_corners"][row]
    start = index["eye_corners"][row].mean(0) + 0.5 if known else np.array([width, height]) / 2
    arrows = {
        name: [*start, *(start + 0.6 * width * geometry.angles_to_vector(angles)[:2])]
        for name, angles in (("label", index["gaze"][row]), ("predicted", predicted))
    }
    face = data_url(record.encode_jpeg(evaluation.dataset.images([row])[0]), "jpeg")
    return {
        "face": face,
        "size": (width, height),
        "arrows": arrows,
        "subject": str(index["subject"][row]),
    }
