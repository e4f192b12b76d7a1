"""Turns --config=FILE[:PRESET] and --config.FIELD=VALUE into a checked config."""

import difflib
import math
from pathlib import Path

from absl import flags
from flax import traverse_util
from ml_collections import ConfigDict, config_flags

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
    "probe.every",
    "method.temperature",
    "method.c",
}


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


def load(spec: str, overrides: list[str] | tuple[str, ...] = ()) -> ConfigDict:
    """For example, load("beca_vit_tiny:xgaze", ["--config.data.fold=2"])."""
    name, colon, preset = spec.partition(":")
    path = _find(name)
    flag = f"--config={path}{colon}{preset}"
    try:
        known = list(traverse_util.flatten_dict(_parse([flag]).to_dict(), sep="."))
        for override in overrides:
            field = override.partition("=")[0].removeprefix("--config.")
            if override.startswith("--config.") and field not in known:
                close = difflib.get_close_matches(field, known, 1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise GazeError(f"The config has no field {field}.{hint}")
        config = _parse([flag, *overrides])
    except (flags.Error, OSError, TypeError) as error:
        cause = error.__cause__ or error.__context__
        raise GazeError(str(cause if isinstance(cause, GazeError) else error)) from error
    config.name = config.name or path.stem
    check(config)
    return config


def check(config: ConfigDict) -> None:
    for field, value in traverse_util.flatten_dict(config.to_dict(), sep=".").items():
        if not isinstance(value, int | float):
            continue
        if field in _ABOVE_ZERO and value <= 0:
            raise GazeError(f"{field} is {value}; it must be above zero.")
        if value < 0 or not math.isfinite(value):
            raise GazeError(f"{field} is {value}; it must be finite and not negative.")
    size = config.data.size
    if size and (len(size) != 2 or not all(isinstance(n, int) and n >= 16 for n in size)):
        raise GazeError(f'data.size is {size}; give "(height, width)", each at least 16.')
