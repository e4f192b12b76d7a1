"""The methods and their schedules, each written once for all backbones."""

from typing import Any

from ml_collections import ConfigDict

from gazejax.config.defaults import learning_rate, make
from gazejax.data.transforms import NAMES, soft_assignment

# Table i of SwAT's supplement: the error with each transformation alone.
SWAV_ERRORS = dict(zip(NAMES, (27.7, 28.9, 27.1, 28.4, 30.7, 33.8, 30.8, 29.7), strict=True))
SWAT_ERRORS = SWAV_ERRORS | {"flip": 28.6, "rotate": 29.2}
_OWN_HEAD_RATE = 6e-3


def beca(backbone: str, preset: str, **changes: Any) -> ConfigDict:
    """contrast * InfoNCE + gamma * MSE + beta * InfoMSE."""
    method = {
        "name": "beca",
        "contrast": 1.0,
        "gamma": 1.0,
        "beta": 0.0,
        "temperature": 0.1,
        "c": 250.0,
        "jitter": 0.4,
        "target": "eyes",
        "eye_width": 1.1,
        "equalize": True,
        "standardize": False,
        "scaled": True,
    } | changes
    return make(
        backbone, preset, method, {"snapshots": 7 if method["gamma"] or method["beta"] else 0}
    )


def beca_infomse(backbone: str, preset: str) -> ConfigDict:
    return beca(backbone, preset, gamma=0.0, beta=0.01)


def _own_backbone_share(backbone: str) -> float:
    return (3e-4 if backbone.startswith("vit") else 1e-3) / _OWN_HEAD_RATE


def backbone_rates(config: ConfigDict) -> dict[str, float]:
    """The fields of `optimizer` that go with the backbone, and their usual values for this one."""
    if config.method.name == "gazejax":
        return {"backbone_share": _own_backbone_share(config.model.backbone)}
    return {"learning_rate": learning_rate(config.model.backbone, config.preset)}


def gazejax(backbone: str, preset: str) -> ConfigDict:
    """Our own recipe. It was tuned on the Columbia band, and other presets take it as it is."""
    method = {
        "name": "gazejax",
        "group": 8,
        "by_person": True,
        "adaptive": True,
        "info_mse": 1.0,
        "halves": 2.0,
        "turn": 1.0,
        "identity": 0.0,
        "align": 3.0,
        "shift": 0.016,
        "scale": 0.05,
        "jitter": 0.4,
    }
    is_vit = backbone == "vit_tiny"
    recipe = {
        "batch_size": 32,
        "steps": None,
        "epochs": 16 if is_vit else 6,
        "min_steps": 1600 if is_vit else 600,
        "checkpoint_every": 200,
        "probe.every": 200,
        "model.features": 4,
        "optimizer.learning_rate": _OWN_HEAD_RATE,
        "optimizer.backbone_share": _own_backbone_share(backbone),
        "optimizer.scale_by_batch": False,
    }
    return make(f"{backbone}_mirrored", preset, method, tuned={preset: recipe})


def barlow_twins(backbone: str, preset: str) -> ConfigDict:
    method = {"name": "barlow_twins", "hidden": 1024, "redundancy_weight": 0.0051, "jitter": 0.4}
    return make(backbone, preset, method)


def mae(backbone: str, preset: str) -> ConfigDict:
    return make(backbone, preset, {"name": "mae", "mask_ratio": 0.75}, {"model.features": 0})


def frozen(backbone: str, preset: str) -> ConfigDict:
    return make(backbone, preset, {"name": "frozen"}, {"model.features": 0}, {preset: {"steps": 0}})


def _transformed_views(backbone: str, preset: str, method: dict[str, Any]) -> ConfigDict:
    recipe = {
        "batch_size": 1024,
        "epochs": 100,
        "model.features": 0,
        "model.weights": "none",
        "optimizer.name": "lars",
        "optimizer.learning_rate": 0.45 / 4,
        "optimizer.weight_decay": 1e-6,
        "optimizer.warmup": 0.1,
        "optimizer.final_share": 0.001,
    }
    method = {"outputs": 128, "jitter": 0.8, "only": ""} | method
    return make(backbone, preset, method, recipe)


def swat(backbone: str, preset: str, *, equivariant: bool = True) -> ConfigDict:
    method = {
        "name": "swat",
        "equivariant": equivariant,
        "p": soft_assignment(SWAT_ERRORS if equivariant else SWAV_ERRORS),
        "hidden": 2048,
        "prototypes": 500,
        "freeze_epochs": 1,
        "temperature": 0.1,
        "epsilon": 0.03,
        "iterations": 3,
    }
    return _transformed_views(backbone, preset, method)


def peclr(backbone: str, preset: str) -> ConfigDict:
    p = soft_assignment(SWAT_ERRORS) | {"flip": 0.0}
    method = {"name": "peclr", "p": p, "hidden": 512, "temperature": 0.5}
    return _transformed_views(backbone, preset, method)
