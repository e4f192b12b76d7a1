"""BeCa's Figure 3: reconstruction error and gaze error on the test people, over training.

It is computed from saved points of a finished run, so nothing in training can be chosen by it.
"""

import jax
import numpy as np

from gazejax import checkpoints, snapshots
from gazejax.data.views import Batch
from gazejax.evaluation import features, online
from gazejax.evaluation.protocol import Protocol
from gazejax.methods.beca import BeCa
from gazejax.models import arrays
from gazejax.models.arrays import Arrays

# The most images of each side that are read at each point.
IMAGES, BATCH = 1024, 64


def measure(protocol: Protocol, draws: int) -> list[dict[str, float]]:
    """The `step`, `mse` and `error_deg` of each point. Only a method that decodes has any."""
    workdir, method = protocol.workdir, checkpoints.load_method(protocol.workdir)
    if not (isinstance(method, BeCa) and method.decoder and workdir.finished()):
        return []
    loader = features.loader_for(workdir, protocol.dataset, "gaze", *method.needs)

    @jax.jit
    def run(values: Arrays, batch: Batch) -> tuple[jax.Array, jax.Array]:
        return arrays.bind(method, values).reconstruction_errors(batch)

    def read(values: Arrays, rows: np.ndarray) -> tuple[online.Side, float]:
        rows = np.random.default_rng(0).permutation(loader.usable(rows))[:IMAGES]
        # Repeating rows to fill the last batch saves a compilation.
        batches = np.resize(rows, (-(-len(rows) // BATCH), BATCH))
        outputs = zip(*(run(values, loader(batch)) for batch in batches), strict=True)
        z, mse = (np.concatenate(parts)[: len(rows)] for parts in outputs)
        return (z, protocol.dataset.index["gaze"][rows]), float(mse.mean())

    points = []
    for step in sorted({*snapshots.steps(workdir), *workdir.steps()}):
        if step in workdir.steps():
            values = checkpoints.load(workdir, step, {"model": arrays.of(method)})["model"]
        else:
            values = snapshots.load(workdir, step)
        values = jax.device_put(values)
        (labelled, _), (scored, mse) = (
            read(values, r) for r in (protocol.split.train, protocol.test)
        )
        error = online.probe_error(labelled, scored, workdir.mirrored, draws)
        points.append({"step": step, "mse": mse, "error_deg": error})
    return points
