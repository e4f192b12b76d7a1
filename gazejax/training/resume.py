"""Decides whether a command may go on in a work directory."""

import json
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from gazejax.errors import GazeError
from gazejax.workdir import Workdir

# These do not change what is learned, so they do not tell one run from another.
OPERATIONAL = ("checkpoint_every", "log_every", "snapshots", "data.cache_gb", "mesh.", "probe.")
_LENGTH = ("name", "steps", "epochs", "min_steps")
# The steps that remain may also take another rate or precision.
_ADJUSTABLE = ("optimizer.learning_rate", "model.precision")


def fields(config: ConfigDict, without: tuple[str, ...]) -> dict[str, Any]:
    """The config as it reads back from JSON, by dotted name."""
    flat = traverse_util.flatten_dict(json.loads(json.dumps(config.to_dict())), sep=".")
    return {name: value for name, value in flat.items() if not name.startswith(without)}


def check(workdir: Workdir, config: ConfigDict, run: dict[str, Any]) -> None:
    """Refuses to mix two different runs. Nothing is written before this passes."""
    workdir.check_own()
    if not workdir.steps():
        return
    free = OPERATIONAL + _LENGTH + (_ADJUSTABLE if workdir.final_step() < config.steps else ())
    old, new = (fields(c, free) for c in (workdir.config, config))
    differences = [
        f"{name} was {old[name]!r} and is now {new[name]!r}"
        for name in sorted(old.keys() & new.keys())
        if old[name] != new[name]
    ]
    if not differences and workdir.run["dataset_digest"] != run["dataset_digest"]:
        differences.append(f"the records of {run['dataset']} were rebuilt with other contents")
    if workdir.final_step() > config.steps:
        differences.append(f"it is at step {workdir.final_step()}, past steps={config.steps}")
    if differences:
        raise GazeError(
            f"{workdir.path} holds a different run: {'; '.join(differences)}. "
            "Use another --workdir."
        )
