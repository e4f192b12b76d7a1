"""Lets a run that began under earlier defaults resume, by the same command, as it began."""

import copy
from typing import Any

from ml_collections import ConfigDict

from gazejax.config import loading
from gazejax.config.defaults import flattened
from gazejax.runs.run import Run

# Where the defaults of work-directory format 1 differ from today's.
_CHANGED = ("method.", "optimizer.", "model.weights")
_CHANGED_FOR = {
    "supervised_resnet18": ("batch_size", "epochs"),
    "gazejax_resnet18": ("steps", "epochs", "min_steps"),
    "gazejax_vit_tiny": ("steps", "epochs", "min_steps", "model.backbone"),
}


def kept_settings(config: ConfigDict, run: Run | None) -> dict[str, Any]:
    """The run's own value of each changed field that `config` leaves at today's default."""
    if not run or run.first_format != 1:
        return {}
    if (config.name, config.method.name) != (run.config.name, run.config.method.name):
        return {}
    default, shipped = config, loading.SHIPPED / f"{config.name}.py"
    if shipped.is_file():  # Of a user's own file, the values that it gives are all that is known.
        backbone = {"model.backbone": config.model.backbone}
        default = loading.with_fields(f"{shipped}:{config.preset}", backbone)
        default.model.backbone = loading.load(str(shipped)).model.backbone
    given, usual, saved = flattened(config), flattened(default), flattened(run.config)
    changed = _CHANGED + _CHANGED_FOR.get(config.name, ())
    return {
        name: tuple(saved[name]) if isinstance(saved[name], list) else saved[name]
        for name in sorted(saved.keys() & given.keys())
        if name.startswith(changed) and given[name] == usual.get(name) != saved[name]
    }


def as_begun(config: ConfigDict, run: Run | None) -> ConfigDict:
    """A copy of the config, with the run's kept settings."""
    begun = copy.deepcopy(config)
    begun.update_from_flattened_dict(kept_settings(config, run))
    return begun
