"""Self-supervised gaze estimation in JAX and Flax."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gazejax.inference.model import Model


def load(workdir: str | os.PathLike[str], data_dir: str | None = None) -> "Model":
    """A run's newest checkpoint, with `embed` and `predict`."""
    from gazejax.inference.model import Model  # Here, so that importing gazejax is instant.

    return Model(workdir, data_dir)
