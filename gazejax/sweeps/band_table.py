"""Every method on the Columbia band at one small budget, beside BeCa's Columbia column."""

from typing import Any

from gazejax.evaluation.probe import Probe
from gazejax.sweeps.beca_tables import TABLE_1
from gazejax.sweeps.plan import Cell, Training

BUDGET = {"steps": 200, "batch_size": 32, "data.fold": 1}
_PUBLISHED = {f"{method}_{backbone}": columbia for method, backbone, columbia, *_ in TABLE_1}
_RESNET18 = {"model.backbone": "resnet18", "model.weights": "imagenet"}


def _cell(config: str, row: str = "", fields: dict[str, Any] | None = None) -> Cell:
    run = Training(config, "columbia_band", BUDGET | (fields or {}))
    return Cell(row or config, "Columbia band", _PUBLISHED.get(config), run, Probe())


TABLES = {
    "columbia_band": [
        _cell("imagenet_resnet18"),
        _cell("autoencoder_face_resnet18"),
        _cell("autoencoder_eyes_resnet18"),
        _cell("infomse_resnet18"),
        _cell("simclr_resnet18"),
        _cell("barlow_twins_resnet18"),
        _cell("beca_resnet18"),
        _cell("beca_infomse_resnet18"),
        _cell("mae_vit_tiny"),
        *(_cell(f"{m}_resnet50", f"{m}, resnet18", _RESNET18) for m in ("swav", "swat", "peclr")),
        *(
            _cell("supervised_resnet18", f"supervised, {k or 'all'} labels", {"data.shots": k})
            for k in (25, 100, 0)
        ),
    ]
}
