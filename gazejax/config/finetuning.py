"""The papers' schedules for training on labels."""

from typing import Any

from ml_collections import ConfigDict

from gazejax.config.defaults import make

_ADAM = {"model.features": 0, "optimizer.name": "adam", "optimizer.scale_by_batch": False}
_SWAT = _ADAM | {
    "batch_size": 512,
    "method.scale": 1.0,
    "optimizer.weight_decay": 1e-4,
    "optimizer.beta2": 0.999,
    "optimizer.warmup": 0.0,
}
_BECA = _ADAM | {"optimizer.weight_decay": 0.0, "optimizer.beta2": 0.999}


def _drops(epochs: int, at: tuple[int, ...], head: float, backbone: float) -> dict[str, Any]:
    return _SWAT | {
        "epochs": epochs,
        "optimizer.learning_rate": head,
        "optimizer.backbone_share": backbone / head,
        "optimizer.schedule": "drops",
        "optimizer.drops": tuple(epoch / epochs for epoch in at),
    }


# Our own baseline, for ImageNet's weights, which SwAT's rate of 0.01 would erase.
SUPERVISED = {
    "model.features": 0,
    "epochs": 20,
    "batch_size": 128,
    "method.shift": 0.04,
    "method.jitter": 0.4,
    "optimizer.scale_by_batch": False,
}
SWAT_SUPERVISED = _drops(100, (40, 80), 0.01, 0.01) | {"model.weights": "none"}
SWAT_SEMI_SUPERVISED = _drops(100, (40, 80), 0.01, 0.001)
_SWAT_BY_PRESET = {
    "gaze360": _drops(80, (), 0.01, 0.001)
    | {"optimizer.schedule": "cosine", "optimizer.final_share": 0.01},
    "mpiifacegaze": _drops(40, (20, 30), 0.0005, 0.0005),
    "mpiifacegaze_unnormalised": _drops(25, (10, 20), 0.0005, 0.0005),
}
BECA_WHOLE_SET = _BECA | {"epochs": 20, "batch_size": 128, "optimizer.warmup": 3 / 20}
BECA_FEW_SHOT = _BECA | {
    "epochs": 100,
    "batch_size": 28,
    "data.shots": 100,
    "model.features": 16,
}


def swat_whole_set(preset: str) -> dict[str, Any]:
    """The dataset's own schedule. One that the supplement does not cover gets ETH-XGaze's."""
    return _SWAT_BY_PRESET.get(preset, _drops(25, (15,), 0.001, 0.001))


def supervised(backbone: str, preset: str, schedule: dict[str, Any]) -> ConfigDict:
    method = {
        "name": "supervised",
        "flip": 0.5,
        "scale": 0.0,
        "shift": 0.0,
        "jitter": 0.0,
        "head_norm": True,
        "head_by_width": True,
    }
    return make(backbone, preset, method, schedule)
