"""A run's weights at a few points of its training, for curves that are drawn afterwards."""

import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from gazejax import cluster
from gazejax.errors import GazeError
from gazejax.models.arrays import Arrays
from gazejax.workdir import Workdir


def _name(step: int) -> str:
    return f"snapshots/{step}.safetensors"


def is_due(step: int, config: ConfigDict) -> bool:
    """`config.snapshots` steps are spread evenly before the last, which has its checkpoint."""
    parts = config.snapshots + 1
    return step < config.steps and step * parts // config.steps > (step - 1) * parts // config.steps


def steps(workdir: Workdir) -> list[int]:
    names = (file.stem for file in (workdir.path / "snapshots").glob("*.safetensors"))
    return sorted(int(name) for name in names if name.isdecimal())


def save(workdir: Workdir, step: int, model: Arrays | None) -> None:
    """`model` is None on all processes but the lead. Its matrices are kept in half precision."""
    if model is not None:
        small = {name: v.astype(np.float16) if v.ndim > 1 else v for name, v in model.items()}
        workdir.write_bytes(_name(step), safetensors.numpy.save(small))


def drop_after(workdir: Workdir, step: int) -> None:
    """Later ones are of work that a restart lost."""
    for later in steps(workdir) if cluster.is_lead() else ():
        if later > step:
            (workdir.path / _name(later)).unlink()


def load(workdir: Workdir, step: int) -> Arrays:
    path = workdir.path / _name(step)
    try:
        stored = safetensors.numpy.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise GazeError(f"{path} is damaged: {error}. Delete it, to do without it.") from error
    return {name: np.float32(v) if v.dtype == np.float16 else v for name, v in stored.items()}
