"""Turns --config=FILE[:PRESET] and --config.FIELD=VALUE into a checked config."""

import difflib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from gazejax.config import defaults
from gazejax.errors import GazeError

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
    "mesh.state_shards",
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
    "steps_per_dispatch": 1000,
    "data.workers": 256,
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


def _last_of_each(overrides: Sequence[str]) -> list[str]:
    """ml-collections would join two values of a tuple field into one."""
    names = [override.partition("=")[0] for override in overrides]
    return [o for i, o in enumerate(overrides) if "=" not in o or names[i] not in names[i + 1 :]]


def overridden(overrides: Sequence[str]) -> set[str]:
    """The fields that these flags set."""
    flagged = (flag.partition("=")[0] for flag in overrides if flag.startswith("--config."))
    return {flag.removeprefix("--config.") for flag in flagged}


def _from_file(spec: str, overrides: Sequence[str] = ()) -> ConfigDict:
    name, colon, preset = spec.partition(":")
    path = _find(name)
    try:
        config = _parse([f"--config={path}{colon}{preset}", *_last_of_each(overrides)])
    except (flags.Error, OSError, TypeError) as error:
        cause = error.__cause__ or error.__context__
        raise GazeError(str(cause if isinstance(cause, GazeError) else error)) from error
    config.name = config.name or path.stem
    return config


def _check_names(config: ConfigDict, fields: Iterable[str]) -> None:
    known = list(defaults.flattened(config))
    for field in sorted(set(fields) - set(known)):
        close = difflib.get_close_matches(field, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise GazeError(f"The config has no field {field}.{hint}")


def values_of(spec: str, overrides: Sequence[str]) -> dict[str, Any]:
    """The value that each --config.FIELD=VALUE flag gives its field."""
    _check_names(_from_file(spec), overridden(overrides))
    config = _from_file(spec, overrides)
    return {field: config[field] for field in overridden(overrides)}


def load(spec: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """For example, load("beca_vit_tiny:xgaze", ["--config.data.fold=2"])."""
    return with_fields(spec, values_of(spec, overrides) if overrides else {})


def with_fields(
    spec: str, fields: Mapping[str, Any], method: ConfigDict | None = None
) -> ConfigDict:
    """For example, with_fields("beca_vit_tiny:xgaze", {"data.fold": 2}).

    Fields that go with those given follow them. `method` replaces the file's whole section.
    """
    config = _from_file(spec)
    if method is not None:
        with config.unlocked():
            del config["method"]
            config.method = method
    _check_names(config, fields)
    usual_rates = _backbone_rates(config)
    try:
        config.update_from_flattened_dict({name: _plain(value) for name, value in fields.items()})
    except TypeError as error:
        raise GazeError(f"A field has a value of the wrong kind: {error}") from error
    if config.method.name == "gazejax" and not config.model.backbone.endswith(defaults.MIRRORED):
        config.model.backbone += defaults.MIRRORED
    # Where a rate was the file's backbone's usual one, it becomes the new backbone's.
    for field, rate in _backbone_rates(config).items():
        was_usual = math.isclose(config[field], usual_rates.get(field, -1))
        if field not in fields and was_usual:
            config.update_from_flattened_dict({field: rate})
    if "epochs" in fields and "steps" not in fields and config.steps != 0:
        config.steps = None
        config.min_steps = fields.get("min_steps", 0)
    check(config)
    return config


def _plain(value: Any) -> Any:
    """A path or a NumPy number as a config's JSON file can hold it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else value


def _backbone_rates(config: ConfigDict) -> dict[str, float]:
    """The field of the optimiser that goes with the backbone, and its usual value for this one."""
    backbone = config.model.backbone
    if config.method.name == "gazejax":
        share = 1 / 20 if defaults.is_transformer(backbone) else 1 / 6
        return {"optimizer.backbone_share": 0.08 if "_fine" in backbone else share}
    return {"optimizer.learning_rate": defaults.learning_rate(backbone, config.preset)}


def as_flags(fields: dict[str, Any]) -> list[str]:
    return [f"--config.{field}={value}" for field, value in fields.items()]


def check(config: ConfigDict) -> None:
    for field, value in defaults.flattened(config).items():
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
