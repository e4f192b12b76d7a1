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
from gazejax.evaluation.protocol import Protocol, Target
from gazejax.workdir import Workdir

SHOTS = (10, 25, 50, 100, 200, 400)
EXAMPLES = 8
_PICTURE_ORDER = ("view", "second_view", "target", "reconstruction")


@dataclasses.dataclass(eq=False)
class Run:
    """Where the run cannot be evaluated, `problem` says why."""

    workdir: Workdir
    name: str
    analysis: dict[str, Any]
    problem: str = ""
    by_shots: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    pictures: dict[str, str] = dataclasses.field(default_factory=dict)
    examples: dict[str, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)


def data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def gather(workdir: Workdir, name: str, data_dir: str | None, faces: bool) -> Run:
    workdir.final_step()  # A folder that holds no run is a mistake, not a section of the page.
    run = Run(workdir, name, {"curves": analysis.curves(workdir)})
    if faces:
        files = {file.stem: file for file in (workdir.path / "pictures").glob("*.png")}
        order = dict.fromkeys([*filter(files.__contains__, _PICTURE_ORDER), *sorted(files)])
        run.pictures = {stem: data_url(files[stem].read_bytes(), "png") for stem in order}
    try:
        protocol, config = Protocol(workdir, Target(data_dir=data_dir)), workdir.config
        pool = len(protocol.loader.usable(protocol.split.train))
        probe = Probe(
            min(config.probe.shots, pool), config.probe.draws, config.seed, config.probe.head
        )
        result, predictions = scoring.score(protocol, probe)
    except GazeError as error:
        run.problem = str(error)
        return run
    run.analysis, run.by_shots = analysis.analyze(protocol, result, predictions), [result]
    if not workdir.run["supervised"]:
        counts = [shots for shots in SHOTS if shots <= pool] or [pool]
        run.by_shots = [dataclasses.replace(probe, shots=shots)(protocol) for shots in counts]
    if faces:
        errors = geometry.angular_error(
            predictions[0], protocol.dataset.index["gaze"][protocol.test]
        )
        ranked = errors.argsort()
        for title, chosen in (("Best", ranked[:EXAMPLES]), ("Worst", ranked[::-1][:EXAMPLES])):
            run.examples[title] = [
                _example(protocol, protocol.test[i], predictions[0, i]) | {"error": errors[i]}
                for i in chosen
            ]
    return run


def _example(protocol: Protocol, row: int, predicted: np.ndarray) -> dict[str, Any]:
    index, (height, width) = protocol.dataset.index, protocol.dataset.size
    known = index["has_eye_corners"][row]
    start = index["eye_corners"][row].mean(0) + 0.5 if known else np.array([width, height]) / 2
    arrows = {
        name: [*start, *(start + 0.6 * width * geometry.angles_to_vector(angles)[:2])]
        for name, angles in (("label", index["gaze"][row]), ("predicted", predicted))
    }
    face = data_url(record.encode_jpeg(protocol.dataset.images([row])[0]), "jpeg")
    return {
        "face": face,
        "size": (width, height),
        "arrows": arrows,
        "subject": str(index["subject"][row]),
    }
