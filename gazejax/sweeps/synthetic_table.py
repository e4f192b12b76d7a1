"""SwAT and SwAV against their starting weights, on synthetic faces whose heads turn far."""

from typing import Any

from gazejax.evaluation.probe import Probe
from gazejax.sweeps.plan import Cell, Training

# Sized for 64 pixels and a batch of 32. There, Sobel, blur and noise would erase an iris, and
# Sinkhorn would spread each image over 16 of 500 prototypes.
_SMALL = {
    "model.backbone": "resnet18",
    "data.name": "synthetic/turned",
    "data.fold": 1,
    "method.prototypes": 32,
    **{f"method.p.{name}": 0.0 for name in ("sobel", "blur", "noise")},
}
_ROWS: dict[str, dict[str, Any]] = {
    "starting weights": {"steps": 0},
    "SwAV": {"method.equivariant": False},
    "SwAT": {},
}
TABLES = {
    "swat_synthetic": [
        Cell(
            row,
            f"seed {seed}, {head} head",
            None,
            Training("swat_resnet50", "synthetic", _SMALL | fields | {"seed": seed}),
            Probe(shots=0, head=head),
        )
        for row, fields in _ROWS.items()
        for head in ("paper", "ridge")
        for seed in range(3)
    ]
}
