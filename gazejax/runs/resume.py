"""Finds the run that a command belongs to, and decides whether it may go on."""

import hashlib
import json

from etils import epath
from ml_collections import ConfigDict

from gazejax.config.defaults import flattened
from gazejax.errors import GazeError
from gazejax.runs import earlier
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir

# These do not change what is learned, so they do not tell one run from another.
OPERATIONAL = (
    *("checkpoint_every", "log_every", "snapshots", "steps_per_dispatch"),
    *("data.cache_gb", "data.workers", "mesh.", "probe."),
)
_LENGTH = ("name", "steps", "epochs", "min_steps")
# The steps that remain may also take another rate or precision.
_ADJUSTABLE = ("optimizer.learning_rate", "model.precision")


def check(begun: Run | None, run: Run) -> None:
    """Refuses to mix two different runs. Nothing is written before this passes."""
    if begun is None:
        return
    step, steps = begun.checkpoints.newest(), run.config.steps
    free = OPERATIONAL + _LENGTH + (_ADJUSTABLE if step < steps else ())
    old, new = flattened(begun.config, free), flattened(run.config, free)
    differences = [
        f"{name} was {old[name]!r} and is now {new[name]!r}"
        for name in sorted(old.keys() & new.keys())
        if old[name] != new[name]
    ]
    if not differences and begun.dataset_digest != run.dataset_digest:
        differences.append(f"the records of {run.dataset} were rebuilt with other contents")
    if step > steps:
        differences.append(f"it is at step {step}, past steps={steps}")
    if differences:
        raise GazeError(
            f"{run.path} holds a different run: {'; '.join(differences)}. Use another --workdir."
        )


def folder_name(config: ConfigDict) -> str:
    """A name by which the same config finds its run again, and another gets a new one."""
    fields = json.dumps(flattened(config, OPERATIONAL), sort_keys=True)
    return f"{config.name}-{config.preset}-{hashlib.sha256(fields.encode()).hexdigest()[:6]}"


def default_workdir(config: ConfigDict, root: epath.PathLike) -> epath.Path:
    """The config's own folder in `root`, unless it began a run there under earlier defaults."""
    for folder in sorted(epath.Path(root).glob(f"{config.name}-{config.preset}-*")):
        run = Run.begun_in(Workdir(folder))
        if run and earlier.kept_settings(config, run) and not run.finished():
            begun = earlier.as_begun(config, run)
            begun.steps = begun.steps or run.config.steps
            if folder_name(begun) == folder_name(run.config):
                return folder
    return epath.Path(root) / folder_name(config)
