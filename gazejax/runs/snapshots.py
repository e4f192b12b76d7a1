"""A run's weights at a few points of its training, for curves that are drawn afterwards."""

import math

import numpy as np
import safetensors.numpy

from gazejax.errors import GazeError
from gazejax.models.arrays import Arrays
from gazejax.parallel import cluster
from gazejax.runs.workdir import Workdir


def _name(step: int) -> str:
    return f"snapshots/{step}.safetensors"


def due_at(count: int, steps: int) -> set[int]:
    """`count` steps that are spread evenly before the last, which has its checkpoint."""
    return {math.ceil(part * steps / (count + 1)) for part in range(1, count + 1)} - {steps}


def steps(workdir: Workdir) -> list[int]:
    names = (file.stem for file in (workdir.path / "snapshots").glob("*.safetensors"))
    return sorted(int(name) for name in names if name.isdecimal())


@cluster.lead_only
def save(workdir: Workdir, step: int, model: Arrays) -> None:
    """The model's matrices are kept in half precision."""
    small = {name: v.astype(np.float16) if v.ndim > 1 else v for name, v in model.items()}
    workdir.write_bytes(_name(step), safetensors.numpy.save(small))


@cluster.lead_only
def drop_after(workdir: Workdir, step: int) -> None:
    """Later ones are of work that a restart lost."""
    for later in steps(workdir):
        if later > step:
            (workdir.path / _name(later)).unlink()


def load(workdir: Workdir, step: int) -> Arrays:
    path = workdir.path / _name(step)
    try:
        stored = safetensors.numpy.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise GazeError(f"{path} is damaged: {error}. Delete it, to do without it.") from error
    return {name: np.float32(v) if v.dtype == np.float16 else v for name, v in stored.items()}
