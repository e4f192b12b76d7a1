"""Turns --config=FILE[:PRESET] and --config.FIELD=VALUE into a checked config."""

import difflib
import math
from pathlib import Path
from typing import Any

from absl import flags
from flax import traverse_util
from ml_collections import ConfigDict, config_flags

from gazejax.config import recipes
from gazejax.data.record import full_name
from gazejax.errors import GazeError
from gazejax.workdir import Workdir

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package, and a checkout beside it.
SHIPPED = next(
    path for path in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if path.is_dir()
)

_ABOVE_ZERO = {
    "batch_size",
    "checkpoint_every",
    "log_every",
    "data.folds",
    "mesh.fsdp",
    "probe.every",
    "method.temperature",
    "method.c",
    "method.eye_width",
    "method.epsilon",
    "method.prototypes",
    "method.hidden",
    "method.outputs",
}
# Far above any real use. Beyond them, a slip of the finger would fill the memory.
_LIMITS = {
    "batch_size": 65_536,
    "steps": 1_000_000_000,
    "epochs": 1_000_000,
    "snapshots": 100,
    "model.features": 8192,
    "method.hidden": 16_384,
    "method.outputs": 16_384,
    "method.prototypes": 100_000,
    "method.iterations": 100,
}
_LONGEST_SIDE = 1024


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = SHIPPED / f"{path.stem}.py"
    if str(path.parent) in (".", "configs") and shipped.is_file():
        return shipped
    names = ", ".join(sorted(file.stem for file in SHIPPED.glob("*.py")))
    raise GazeError(f"There is no config {name}. Give a Python file, or one of: {names}.")


def _parse(arguments: list[str]) -> ConfigDict:
    values, argv = flags.FlagValues(), ["gazejax", *arguments]
    holder = config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    if unknown := values(argv)[1:]:
        raise GazeError(f"Unknown arguments: {' '.join(unknown)}.")
    return holder.value


def _last_of_each(overrides: list[str] | tuple[str, ...]) -> list[str]:
    """ml-collections would join two values of a tuple field into one."""
    names = [override.partition("=")[0] for override in overrides]
    return [o for i, o in enumerate(overrides) if "=" not in o or names[i] not in names[i + 1 :]]


def overridden(overrides: list[str] | tuple[str, ...]) -> set[str]:
    """The fields that these flags set."""
    flagged = (flag.partition("=")[0] for flag in overrides if flag.startswith("--config."))
    return {flag.removeprefix("--config.") for flag in flagged}


def load(spec: str, overrides: list[str] | tuple[str, ...] = ()) -> ConfigDict:
    """For example, load("beca_vit_tiny:xgaze", ["--config.data.fold=2"])."""
    name, colon, preset = spec.partition(":")
    path = _find(name)
    flag = f"--config={path}{colon}{preset}"
    try:
        shipped, given = _parse([flag]), overridden(overrides)
        known = list(traverse_util.flatten_dict(shipped.to_dict(), sep="."))
        for field in sorted(given - set(known)):
            close = difflib.get_close_matches(field, known, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise GazeError(f"The config has no field {field}.{hint}")
        config = _parse([flag, *_last_of_each(overrides)])
    except (flags.Error, OSError, TypeError) as error:
        cause = error.__cause__ or error.__context__
        raise GazeError(str(cause if isinstance(cause, GazeError) else error)) from error
    config.name = config.name or path.stem
    _follow_backbone(config, shipped, given)
    if "epochs" in given and "steps" not in given and config.steps != 0:
        config.steps = None
        config.min_steps = config.min_steps if "min_steps" in given else 0
    check(config)
    return config


def _follow_backbone(config: ConfigDict, shipped: ConfigDict, given: set[str]) -> None:
    """Where a rate was the old backbone's usual one, it becomes the new backbone's."""
    old, new = (recipes.backbone_rates(c) for c in (shipped, config))
    for field in old.keys() & new.keys():
        if f"optimizer.{field}" not in given and shipped.optimizer[field] == old[field]:
            config.optimizer[field] = new[field]


def load_finetuning(spec: str, overrides: list[str], init: str | None) -> ConfigDict:
    """A supervised config that fits the run `init`: its backbone, input and test subjects.

    A pretraining config stands for its own paper's fine-tuning schedule.
    """
    given = load(spec)
    inherited: dict[str, Any] = {"model.backbone": given.model.backbone}
    if given.method.name != "supervised":
        name = "finetune_swat" if given.method.name in ("swat", "peclr") else "finetune_beca"
        if name == "finetune_beca" and load(f"{name}:{given.preset}", overrides).data.shots:
            name = "finetune_beca_few_shot"
        spec = f"{name}:{given.preset}"
        inherited |= {
            f"data.{field}": value for field, value in given.data.items() if field != "shots"
        }
    config = load(spec, as_flags(inherited) + overrides)
    if init := init or config.init:
        parent = Workdir(init).config
        inherited |= {"model.backbone": parent.model.backbone, "model.input": parent.model.input}
        if config.model.features:
            inherited["model.features"] = parent.model.features
        if full_name(parent.data.name) == full_name(config.data.name):
            shared = ("split", "fold", "folds", "test_split") * (parent.data.split != "none")
            inherited |= {f"data.{field}": parent.data[field] for field in shared}
            inherited["data.size"] = tuple(parent.data.size)
    return load(spec, as_flags(inherited | {"init": init}) + overrides)


def as_flags(fields: dict[str, Any]) -> list[str]:
    return [f"--config.{field}={value}" for field, value in fields.items()]


def check(config: ConfigDict) -> None:
    for field, value in traverse_util.flatten_dict(config.to_dict(), sep=".").items():
        if not isinstance(value, int | float):
            continue
        if field in _ABOVE_ZERO and value <= 0:
            raise GazeError(f"{field} is {value}; it must be above zero.")
        if value < 0 or not math.isfinite(value):
            raise GazeError(f"{field} is {value}; it must be finite and not negative.")
        if value > _LIMITS.get(field, math.inf):
            raise GazeError(f"{field} is {value}; the limit is {_LIMITS[field]:,}.")
    size = config.data.size
    sides_fit = all(isinstance(side, int) and 16 <= side <= _LONGEST_SIDE for side in size)
    if size and not (len(size) == 2 and sides_fit):
        raise GazeError(
            f'data.size is {size}; give "(height, width)", each from 16 to {_LONGEST_SIDE}.'
        )
