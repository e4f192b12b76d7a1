"""The experiments of SwAT's supplement (Farkhondeh et al., 2022)."""

from typing import Any

from gazejax.config.recipes import SWAT_ERRORS, SWAV_ERRORS
from gazejax.evaluation.probe import Probe
from gazejax.sweeps.plan import DATASET_TITLES, Cell, Run

LINEAR = Probe(shots=0, head="l1")


def _ablation(row: str, method: str, published: float, fields: dict[str, Any]) -> Cell:
    run = Run(f"{method}_resnet50", "xgaze", {"data.size": (112, 112), **fields})
    return Cell(row, method, published, run, LINEAR)


def _transformations() -> list[Cell]:
    cells = []
    for method, errors, mixed in (("swav", SWAV_ERRORS, 26.4), ("swat", SWAT_ERRORS, 26.0)):
        for name, error in errors.items():
            cells.append(_ablation(name, method, error, {"method.only": name}))
        cells.append(_ablation("composition", method, mixed, {}))
    return cells


_HYPERPARAMETERS = {
    "method.prototypes": {500: 25.8, 1500: 26.0, 3000: 25.9, 6000: 26.0},
    "method.outputs": {128: 26.0, 256: 25.7},
    "epochs": {100: 26.0, 200: 26.3, 400: 26.4},
}
_PRETRAINED = Run("swat_resnet50", "xgaze")


def _semi_supervised() -> list[Cell]:
    cells = []
    for share in (10, 30):
        column, fields = f"{share}% of subjects", {"data.subjects": f"xgaze{share}"}
        scratch = fields | {"model.backbone": "resnet50", "model.weights": "none"}
        runs = {
            "supervised": Run("supervised_resnet18", "xgaze", scratch),
            "swat": Run("finetune_swat_semi", "xgaze", fields, _PRETRAINED),
        }
        cells += [Cell(row, column, None, run, LINEAR) for row, run in runs.items()]
    return cells


# The supplement gives the last two protocols, but not their results.
TABLES = {
    "swat1": _transformations(),
    "swat3": [
        _ablation(f"{field} {value}", "swat", error, {field: value})
        for field, errors in _HYPERPARAMETERS.items()
        for value, error in errors.items()
    ],
    "swat_peclr": [
        _ablation("rotate", method, error, {"method.only": "rotate"})
        for method, error in (("swat", 29.2), ("peclr", 29.6))
    ],
    "swat_semi": _semi_supervised(),
    "swat_finetune": [
        Cell("swat", DATASET_TITLES[p], None, Run("finetune_swat", p, init=_PRETRAINED), LINEAR)
        for p in ("xgaze", "gaze360", "mpiifacegaze", "mpiifacegaze_unnormalised")
    ],
}
