"""A training state as a checkpoint's parts, and back from the newest one that is whole."""

import sys
import time

import jax
import numpy as np

from gazejax.errors import GazeError
from gazejax.media import paths
from gazejax.models.arrays import Arrays
from gazejax.parallel import cluster
from gazejax.runs import checkpoints
from gazejax.runs.run import Run
from gazejax.training.step import State, Trainer


def parts_of(state: State) -> dict[str, Arrays]:
    leaves = jax.tree.leaves_with_path(state.optimizer)
    optimizer = {jax.tree_util.keystr(path, simple=True, separator="."): v for path, v in leaves}
    return {"model": state.model, "optimizer": optimizer}


def restore(trainer: Trainer, run: Run) -> State:
    """Damaged checkpoints are moved aside, once an older one has proved good.

    One that is only out of reach stops the run: going back would lose its steps.
    """
    like, unreadable = trainer.abstract_state, {}
    names = parts_of(like)
    for step in reversed(run.checkpoints.steps()):
        try:
            parts = checkpoints.load(run, step, list(names))
            break
        except checkpoints.Damaged as error:
            unreadable[step] = error
        except checkpoints.Unreadable as error:
            raise GazeError(
                f"{error}\nNothing was changed. The same command tries again."
            ) from error
    else:
        raise checkpoints.Damaged(
            f"{unreadable[max(unreadable)]}\nNo older one can be read either. Nothing was changed."
        )
    cluster.check_same(step, f"checkpoints in {run.path}")
    for damaged, reason in unreadable.items() if cluster.is_lead() else ():
        aside = run.path / "damaged" / f"{damaged}-{time.strftime('%Y%m%dT%H%M%S')}"
        if run.workdir.remote:
            paths.move_by_copy(run.checkpoints.path / str(damaged), aside)
        else:
            aside.parent.mkdir(exist_ok=True)
            (run.checkpoints.path / str(damaged)).rename(aside)
        print(f"{reason}\nMoved it to {aside}. Going on from step {step}.", file=sys.stderr)
    cluster.barrier()  # Orbax lists the folder next, on every process.
    optimizer = [parts["optimizer"][name] for name in names["optimizer"]]
    state = State(
        np.array(step, np.int32),  # type: ignore[arg-type]
        {name: parts["model"][name] for name in like.params},
        {name: parts["model"][name] for name in like.statistics},
        jax.tree.unflatten(jax.tree.structure(like.optimizer), optimizer),
    )
    return trainer.devices.place(state)
