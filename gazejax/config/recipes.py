"""The papers' methods and schedules, each written once for all backbones."""

from typing import Any

from ml_collections import ConfigDict

from gazejax.config.defaults import make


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
    } | changes
    tuned: dict[str, dict[str, Any]] = {}
    if method["beta"]:
        tuned = {"columbia_band": {"method.beta": 1.0}, "synthetic": {"method.beta": 1.0}}
    return make(backbone, preset, method, tuned=tuned)


def beca_infomse(backbone: str, preset: str, **changes: Any) -> ConfigDict:
    return beca(backbone, preset, gamma=0.0, beta=0.01, **changes)
