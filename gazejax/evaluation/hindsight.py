"""BeCa's Figure 3: reconstruction error and gaze error on the test people, over training.

It is computed from saved points of a finished run, so nothing in training can be chosen by it.
"""

import math

import jax
import numpy as np

from gazejax.data.views import Batch
from gazejax.evaluation import online
from gazejax.evaluation.protocol import Evaluation
from gazejax.methods.beca import BeCa
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.readout import features
from gazejax.runs import checkpoints, snapshots

# The most images of each side that are read at each point.
IMAGES, BATCH = 1024, 64


def measure(evaluation: Evaluation, draws: int) -> list[dict[str, float]]:
    """The `step`, `mse` and `error_deg` of each point. Only a method that decodes has any."""
    run = evaluation.run
    if run.config.method.name != "beca":
        return []
    method = checkpoints.load_method(run)
    if not (isinstance(method, BeCa) and method.decoder and run.finished()):
        return []
    loader = features.loader_for(run, evaluation.dataset, "gaze", *method.needs)

    @jax.jit
    def errors(values: Arrays, batch: Batch) -> tuple[jax.Array, jax.Array]:
        return arrays.bind(method, values).reconstruction_errors(batch)

    def read(values: Arrays, rows: np.ndarray) -> tuple[online.Side, float]:
        rows = np.random.default_rng(0).permutation(loader.usable(rows))[:IMAGES]
        # Repeating rows to fill the last batch saves a compilation.
        batches = np.resize(rows, (math.ceil(len(rows) / BATCH), BATCH))
        outputs = zip(*(errors(values, loader(batch)) for batch in batches), strict=True)
        z, mse = (np.concatenate(parts)[: len(rows)] for parts in outputs)
        return (z, evaluation.dataset.index["gaze"][rows]), float(mse.mean())

    points = []
    for step in sorted({*snapshots.steps(run.workdir), *run.checkpoints.steps()}):
        if step in run.checkpoints.steps():
            values = checkpoints.load(run, step, ["model"])["model"]
        else:
            values = snapshots.load(run.workdir, step)
        values = jax.device_put(values)
        labelled, _ = read(values, evaluation.split.train)
        scored, mse = read(values, evaluation.test)
        error = online.probe_error(labelled, scored, run.mirrored, draws)
        points.append({"step": step, "mse": mse, "error_deg": error})
    return points
