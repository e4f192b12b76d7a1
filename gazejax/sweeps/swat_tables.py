"""The experiments of SwAT's supplement (Farkhondeh et al., 2022)."""

import itertools
from typing import Any

from gazejax.data.transforms import NAMES
from gazejax.evaluation.probe import Probe
from gazejax.sweeps.plan import DATASET_TITLES, Cell, Training

# Table i of SwAT's supplement: the error with each transformation alone.
SWAV_ERRORS = dict(zip(NAMES, (27.7, 28.9, 27.1, 28.4, 30.7, 33.8, 30.8, 29.7), strict=True))
SWAT_ERRORS = SWAV_ERRORS | {"flip": 28.6, "rotate": 29.2}

LINEAR = Probe(shots=0, head="paper")


def _ablation(row: str, method: str, published: float | None, fields: dict[str, Any]) -> Cell:
    run = Training(f"{method}_resnet50", "xgaze", {"data.size": (112, 112), **fields})
    return Cell(row, method, published, run, LINEAR)


def _transformations() -> list[Cell]:
    cells = []
    for method, errors, mixed in (("swav", SWAV_ERRORS, 26.4), ("swat", SWAT_ERRORS, 26.0)):
        for name, error in errors.items():
            cells.append(_ablation(name, method, error, {"method.only": name}))
        cells.append(_ablation("composition", method, mixed, {}))
    return cells


def _hard_assignments() -> list[Cell]:
    """Every mixture of the four best transformations, each always applied, against the soft one."""
    best = sorted(SWAT_ERRORS, key=SWAT_ERRORS.__getitem__)[:4]
    cells = []
    for mixture in (m for count in (2, 3, 4) for m in itertools.combinations(best, count)):
        fields = {f"method.p.{name}": float(name in mixture) for name in SWAT_ERRORS}
        cells.append(_ablation(" + ".join(mixture), "swat", None, fields))
    return [*cells, _ablation("soft assignment", "swat", 26.0, {})]


_HYPERPARAMETERS = {
    "method.prototypes": {500: 25.8, 1500: 26.0, 3000: 25.9, 6000: 26.0},
    "method.outputs": {128: 26.0, 256: 25.7},
    "epochs": {100: 26.0, 200: 26.3, 400: 26.4},
}
_PRETRAINED = {
    "swat": Training("swat_resnet50", "xgaze"),
    "swat, VGGFace": Training("swat_resnet50", "vggface"),
}


def _against_supervised(
    column: str, config: str, preset: str, fields: dict[str, Any]
) -> list[Cell]:
    runs = {"supervised": Training("supervised_swat_resnet50", preset, fields)}
    runs |= {row: Training(config, preset, fields, start) for row, start in _PRETRAINED.items()}
    return [Cell(row, column, None, run, LINEAR) for row, run in runs.items()]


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
    "swat_hard": _hard_assignments(),
    "swat_semi": [
        cell
        for share in (10, 30)
        for cell in _against_supervised(
            f"{share}% of subjects",
            "finetune_swat_semi",
            "xgaze",
            {"data.subjects": f"xgaze{share}"},
        )
    ],
    "swat_finetune": [
        cell
        for preset in ("xgaze", "gaze360", "mpiifacegaze", "mpiifacegaze_unnormalised")
        for cell in _against_supervised(DATASET_TITLES[preset], "finetune_swat", preset, {})
    ],
}
