"""Every field that a config has, and the dataset presets."""

import json
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict, config_dict

from gazejax.errors import one_of

# After a backbone's name, this makes it read a face's two halves.
MIRRORED = "_mirrored"
# What follows the colon in --config=FILE:PRESET: where it differs from the usual `data` section.
PRESETS: dict[str, dict[str, Any]] = {
    "synthetic": {"name": "synthetic", "size": (64, 64)},
    "columbia_band": {"name": "columbia/band"},
    "columbia": {"name": "columbia"},
    "mpiifacegaze": {"name": "mpiifacegaze", "split": "person", "fold": 0},
    "mpiifacegaze_unnormalised": {"name": "mpiifacegaze/unnormalised", "folds": 3},
    "folder": {"name": "folder"},
    "gaze360": {"name": "gaze360", "split": "official"},
    # The official test labels are private. This fold has none of SwAT's labelled subjects.
    "xgaze": {"name": "xgaze", "folds": 10, "fold": 7},
    # Unlabelled, so nobody is held out. `gazejax build folder --name=vggface` makes the records.
    "vggface": {"name": "vggface", "split": "none"},
}
# The steps and the batch size of the presets that are meant for two CPU cores.
SHORT_PRESETS = {"synthetic": (400, 32), "columbia_band": (740, 64)}


def _fields() -> dict[str, Any]:
    """docs/configuration.md explains each."""
    return {
        "name": "",
        "preset": "",
        "seed": 0,
        "batch_size": 256,
        "epochs": 200,
        "steps": config_dict.placeholder(int),
        "min_steps": 0,
        "checkpoint_every": 1000,
        "log_every": 50,
        "snapshots": 0,
        "steps_per_dispatch": 0,
        "init": "",
        "data": {
            "name": "",
            "split": "fold",
            "fold": 1,
            "folds": 5,
            "test_split": "test",
            "subjects": "",
            "shots": 0,
            "size": (),
            "cache_gb": 4.0,
            "workers": config_dict.placeholder(int),
        },
        "mesh": {"state_shards": 1},
        "model": {
            "backbone": "",
            "weights": "imagenet",
            "features": 16,
            "input": "face",
            "precision": "auto",
        },
        "optimizer": {
            "name": "adamw",
            "learning_rate": 4e-4,
            "scale_by_batch": True,
            "weight_decay": 0.05,
            "beta2": 0.95,
            "warmup": 0.05,
            "schedule": "cosine",
            "final_share": 0.0,
            "drops": (),
            "backbone_share": 1.0,
        },
        "probe": {"shots": 100, "draws": 20, "head": "ridge", "every": 1000},
    }


def full_name(dataset: str) -> str:
    """NAME/CROP. A name alone means its `face` crop."""
    return dataset if "/" in dataset else f"{dataset}/face"


def stored_fields() -> dict[str, Any]:
    """The type of each field that the config of a run of any release has."""

    def kinds(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: kinds(inner) for name, inner in value.items()}
        return {tuple: list, float: int | float}.get(type(value), type(value))

    fields = kinds(_fields())
    for later in ("mesh", "snapshots", "min_steps", "steps_per_dispatch"):
        del fields[later]
    del fields["data"]["workers"]
    return fields | {"steps": int, "method": {"name": str}}


def for_preset(preset: str) -> ConfigDict:
    """Every field but `method`, with the preset's data. A config file starts from this."""
    config = ConfigDict(_fields() | {"preset": preset})
    config.data.update(PRESETS[one_of(preset, PRESETS, "The preset")])
    if preset in SHORT_PRESETS:
        config.log_every = 10
        config.checkpoint_every = config.probe.every = 100
    return config


def shortened(config: ConfigDict) -> ConfigDict:
    """On a short preset, gives every method the same few steps and the same optimiser."""
    if config.preset in SHORT_PRESETS:
        config.steps, config.batch_size = SHORT_PRESETS[config.preset]
        config.optimizer.update(_fields()["optimizer"], drops=config.optimizer.drops)
        config.optimizer.scale_by_batch = False
        config.optimizer.learning_rate = learning_rate(config.model.backbone, config.preset)
    return config


def make(backbone: str, preset: str, method: dict[str, Any]) -> ConfigDict:
    """A config for any method, with BeCa's optimiser and schedule."""
    config = for_preset(preset)
    config.model.backbone, config.method = backbone, method
    config.optimizer.learning_rate = learning_rate(backbone, preset)
    return shortened(config)


def is_transformer(backbone: str) -> bool:
    return backbone.startswith(("vit", "dino"))


def learning_rate(backbone: str, preset: str) -> float:
    """BeCa's base rate, or the short schedules' rate."""
    if preset in SHORT_PRESETS:
        return 3e-4 if is_transformer(backbone) else 1.5e-3
    return 1.5e-4 if is_transformer(backbone) else 4e-4


def preset_for(dataset: str) -> str:
    """The preset of a dataset's name. Any that is not a public one's is a user's `folder`."""
    candidates = (dataset.replace("/", "_"), dataset.split("/")[0], "folder")
    return next(name for name in candidates if name in PRESETS)


def data_for(dataset: str) -> ConfigDict:
    """The `data` section that evaluates a dataset by its own convention."""
    return ConfigDict(_fields()["data"] | PRESETS[preset_for(dataset)] | {"name": dataset})


def flattened(config: ConfigDict, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """The config as it reads back from JSON, by dotted name."""

    def items(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            if isinstance(value, dict):
                yield from items(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    flat = dict(items(json.loads(json.dumps(config.to_dict())), ""))
    return {name: value for name, value in flat.items() if not name.startswith(without)}
