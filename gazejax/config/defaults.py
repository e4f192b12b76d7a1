"""Every field that a config has, and the dataset presets."""

from typing import Any

from ml_collections import ConfigDict, config_dict

from gazejax.errors import one_of

# What follows the colon in --config=FILE:PRESET.
PRESETS: dict[str, dict[str, Any]] = {
    "synthetic": {"data.name": "synthetic", "data.size": (64, 64), "steps": 400, "batch_size": 32},
    "columbia_band": {"data.name": "columbia/band", "steps": 740, "batch_size": 64},
    "columbia": {"data.name": "columbia"},
    "mpiifacegaze": {"data.name": "mpiifacegaze", "data.split": "person", "data.fold": 0},
    "mpiifacegaze_unnormalised": {"data.name": "mpiifacegaze/unnormalised", "data.folds": 3},
    "folder": {"data.name": "folder"},
    "gaze360": {"data.name": "gaze360", "data.split": "official"},
    # The official test labels are private. This fold has none of SwAT's labelled subjects.
    "xgaze": {"data.name": "xgaze", "data.folds": 10, "data.fold": 7},
    # Unlabelled, so nobody is held out. `gazejax build folder --name=vggface` makes the records.
    "vggface": {"data.name": "vggface", "data.split": "none"},
}
# Schedules for two CPU cores. Every method gets the same optimiser there.
SHORT_PRESETS = ("synthetic", "columbia_band")
_SHORT = {
    "checkpoint_every": 100,
    "log_every": 10,
    "probe.every": 100,
    "optimizer.name": "adamw",
    "optimizer.scale_by_batch": False,
    "optimizer.weight_decay": 0.05,
    "optimizer.beta2": 0.95,
    "optimizer.backbone_share": 1.0,
    "optimizer.schedule": "cosine",
    "optimizer.warmup": 0.05,
    "optimizer.final_share": 0.0,
}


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
        },
        "mesh": {"fsdp": 1},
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


def stored_fields() -> dict[str, Any]:
    """The type of each field that the config of a run of any release has."""

    def kinds(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: kinds(inner) for name, inner in value.items()}
        return {tuple: list, float: int | float}.get(type(value), type(value))

    later = ("mesh", "snapshots", "min_steps")
    fields = {name: kinds(value) for name, value in _fields().items() if name not in later}
    return fields | {"steps": int, "method": {"name": str}}


def learning_rate(backbone: str, preset: str) -> float:
    """BeCa's base rate, or the short schedules' rate."""
    is_vit = backbone.startswith("vit")
    if preset in SHORT_PRESETS:
        return 3e-4 if is_vit else 1.5e-3
    return 1.5e-4 if is_vit else 4e-4


def data_for(dataset: str) -> ConfigDict:
    """The `data` section that evaluates a dataset by its own convention."""
    config = ConfigDict(_fields())
    family = dataset.split("/")[0]
    config.update_from_flattened_dict(
        PRESETS.get(dataset.replace("/", "_"), PRESETS.get(family, {}))
    )
    config.data.name = dataset
    return config.data


def make(
    backbone: str,
    preset: str,
    method: dict[str, Any],
    recipe: dict[str, Any] | None = None,
    tuned: dict[str, dict[str, Any]] | None = None,
) -> ConfigDict:
    """Layers, each over the last: defaults, the paper's `recipe`, the preset, `tuned[preset]`."""
    one_of(preset, PRESETS, "The preset")
    config = ConfigDict({**_fields(), "preset": preset, "method": method}).lock()
    config.model.backbone = backbone
    config.optimizer.learning_rate = learning_rate(backbone, preset)
    layers = [recipe or {}, PRESETS[preset]]
    if preset in SHORT_PRESETS:
        layers += [_SHORT, {"optimizer.learning_rate": learning_rate(backbone, preset)}]
    for layer in (*layers, (tuned or {}).get(preset, {})):
        config.update_from_flattened_dict(layer)
    return config
