"""Lets a run that began under earlier defaults resume, by the same command, as it began."""

import copy
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from gazejax.config import loading
from gazejax.workdir import Workdir

# Where the defaults of work-directory format 1 differ from today's.
_CHANGED = ("method.", "optimizer.", "model.weights")
_CHANGED_FOR = {
    "supervised_resnet18": ("batch_size", "epochs"),
    **dict.fromkeys(("gazejax_resnet18", "gazejax_vit_tiny"), ("steps", "epochs", "min_steps")),
}


def _fields(config: ConfigDict) -> dict[str, Any]:
    flat = traverse_util.flatten_dict(config.to_dict(), sep=".")
    return {name: tuple(v) if isinstance(v, list) else v for name, v in flat.items()}


def kept_settings(config: ConfigDict, workdir: Workdir) -> dict[str, Any]:
    """The run's own value of each changed field that `config` leaves at today's default."""
    if not (workdir.exists() and workdir.steps() and workdir.first_format == 1):
        return {}
    if (config.name, config.method.name) != (workdir.config.name, workdir.config.method.name):
        return {}
    default, shipped = config, loading.SHIPPED / f"{config.name}.py"
    if shipped.is_file():  # Of a user's own file, the values that it gives are all that is known.
        backbone = loading.as_flags({"model.backbone": config.model.backbone})
        default = loading.load(f"{shipped}:{config.preset}", backbone)
    given, usual, saved = map(_fields, (config, default, workdir.config))
    changed = _CHANGED + _CHANGED_FOR.get(config.name, ())
    return {
        name: saved[name]
        for name in sorted(saved.keys() & given.keys())
        if name.startswith(changed) and given[name] == usual.get(name) != saved[name]
    }


def as_begun(config: ConfigDict, workdir: Workdir) -> ConfigDict:
    """A copy of the config, with the run's kept settings."""
    begun = copy.deepcopy(config)
    begun.update_from_flattened_dict(kept_settings(config, workdir))
    return begun
