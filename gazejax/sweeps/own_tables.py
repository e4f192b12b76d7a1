"""The library's own recipe on the Columbia band: each fold, its ablations, and its baselines."""

from typing import Any

from gazejax.evaluation.probe import Probe
from gazejax.sweeps.plan import Cell, Training

PRESET, SHOTS = "columbia_band", (10, 25, 100)
_ABLATIONS: dict[str, dict[str, Any]] = {
    "the recipe": {},
    **{
        f"without {term}": {f"method.{term}": 0.0}
        for term in ("info_mse", "halves", "turn", "align")
    },
}
_SUPERVISED = {"model.backbone": "resnet18_mirrored", "steps": 300, "batch_size": 32}


def _cells(row: str, config: str, fields: dict[str, Any], draws: int = 20) -> list[Cell]:
    run = Training(config, PRESET, fields)
    return [Cell(row, f"{k} labels", None, run, Probe(k, draws)) for k in SHOTS]


def _supervised(shots: int) -> Cell:
    fields = _SUPERVISED | {"data.fold": 1, "data.shots": shots}
    run = Training("supervised_resnet18", PRESET, fields)
    return Cell("supervised", f"{shots} labels", None, run, Probe())


TABLES = {
    "gazejax": _cells("gazejax_resnet18", "gazejax_resnet18", {})
    + _cells("no subject ids", "gazejax_resnet18", {"method.by_person": False})
    + _cells("gazejax_vit_tiny", "gazejax_vit_tiny", {}),
    "gazejax_ablation": [
        cell
        for row, fields in _ABLATIONS.items()
        for cell in _cells(row, "gazejax_resnet18", {"data.fold": 1} | fields)
    ],
    # A supervised run has the labels of the probe's first draw.
    "gazejax_baselines": _cells("gazejax_resnet18", "gazejax_resnet18", {"data.fold": 1}, draws=1)
    + [_supervised(shots) for shots in SHOTS],
}
