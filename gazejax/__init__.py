"""Self-supervised gaze estimation in JAX and Flax."""

import os
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gazejax.inference.model import Model


def load(workdir: str | os.PathLike[str], data_dir: str | None = None) -> "Model":
    """A run's newest checkpoint, with `embed` and `predict`."""
    from gazejax.inference.model import Model  # Here, so that importing gazejax is instant.
    from gazejax.runs.run import Run

    run = Run.open(workdir)
    model = Model.of_run(run, data_dir)
    if not run.finished():
        step, steps = run.checkpoints.newest(), run.config.steps
        warnings.warn(f"{workdir} is unfinished: it is at step {step} of {steps}.", stacklevel=2)
    return model
