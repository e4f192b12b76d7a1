"""The tables of the BeCa paper (Wang et al., 2024), without the rows it quotes from other work."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from gazejax.evaluation.probe import Probe
from gazejax.sweeps.plan import DATASET_TITLES, Cell, Training

FEW_SHOT, WHOLE_SET = Probe(head="paper"), Probe(head="paper", shots=0)
COLUMBIA, MPII, GAZE360, XGAZE = "columbia", "mpiifacegaze", "gaze360", "xgaze"
R18, R50, VIT = "resnet18", "resnet50", "vit_tiny"
IMAGENET, FRC, ERC = "imagenet", "autoencoder_face", "autoencoder_eyes"
BECA, INFOMSE = "beca", "beca_infomse"


def run(method: str, backbone: str, preset: str, fields: dict[str, Any] | None = None) -> Training:
    fields = fields or {}
    if method in (BECA, INFOMSE, "mae") or backbone == R18:
        made = Training(f"{method}_{backbone}", preset, fields)
    else:
        made = Training(f"{method}_{R18}", preset, {"model.backbone": backbone, **fields})
    # The paper's dagger, which its table of eye patches as the input does not have.
    if preset == COLUMBIA and method in (ERC, BECA, INFOMSE) and "model.input" not in fields:
        return dataclasses.replace(made, init=run(method, backbone, XGAZE, fields).on_everyone())
    return made


def grid(
    presets: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
    probe: Probe = FEW_SHOT,
    fields: dict[str, Any] | None = None,
    suffix: str = "",
) -> list[Cell]:
    """Each row is a method, a backbone, and one published figure for each preset."""
    return [
        Cell(
            f"{method} {backbone}",
            DATASET_TITLES[preset] + suffix,
            figure,
            run(method, backbone, preset, fields),
            probe,
        )
        for method, backbone, *figures in rows
        for preset, figure in zip(presets, figures, strict=True)
    ]


TABLE_1: list[tuple[Any, ...]] = [
    (IMAGENET, R18, 13.01, 10.85, 36.70),
    (FRC, R18, 12.05, 9.21, 30.23),
    (ERC, R18, 7.1, 6.60, 26.87),
    ("simclr", R18, 13.65, 10.79, 37.29),
    ("barlow_twins", R18, 11.77, 9.55, 30.54),
    (BECA, R18, 6.44, 5.76, 22.54),
    (INFOMSE, R18, 6.12, 5.44, 21.75),
    (IMAGENET, R50, 13.81, 11.34, 38.94),
    (FRC, R50, 12.49, 9.88, 29.83),
    (ERC, R50, 7.46, 7.01, 28.97),
    ("simclr", R50, 14.21, 11.28, 38.55),
    ("barlow_twins", R50, 12.17, 9.89, 33.17),
    (BECA, R50, 6.52, 5.90, 23.45),
    (INFOMSE, R50, 6.37, 5.69, 22.67),
    (IMAGENET, VIT, 12.08, 10.22, 37.01),
    (ERC, VIT, 7.0, 6.77, 24.25),
    ("mae", VIT, 12.1, 8.7, 26.0),
    (BECA, VIT, 6.14, 5.36, 16.23),
    (INFOMSE, VIT, 6.03, 5.17, 15.27),
]
_MAIN = grid((COLUMBIA, MPII, GAZE360), TABLE_1)


def _from_table_1(methods: Sequence[str], backbones: Sequence[str], *presets: str) -> list[Cell]:
    rows = {f"{method} {backbone}" for method in methods for backbone in backbones}
    return [cell for cell in _MAIN if cell.row in rows and cell.run.preset in presets]


def _head_pose() -> list[Cell]:
    methods = (IMAGENET, ERC, "mae", BECA, INFOMSE)
    cells = []
    for given, figures in (
        (True, (26.94, 16.80, 28.27, 12.82, 12.17)),
        (False, (42.47, 19.27, 31.13, 14.73, 13.54)),
    ):
        rows = [(method, VIT, figure) for method, figure in zip(methods, figures, strict=True)]
        probe = Probe(head="paper", head_pose=given)
        cells += grid([XGAZE], rows, probe, suffix=", with head pose" if given else "")
    return cells


def _cross_dataset() -> list[Cell]:
    rows = [
        (BECA, R18, 7.35, 6.51),
        (INFOMSE, R18, 7.08, 6.26),
        (BECA, VIT, 7.23, 6.40),
        (INFOMSE, VIT, 7.02, 6.15),
    ]
    return [
        Cell(
            f"{method} {backbone}",
            f"ETH-XGaze to {DATASET_TITLES[target]}",
            figure,
            run(method, backbone, XGAZE).on_everyone(),
            FEW_SHOT,
            target,
        )
        for method, backbone, *figures in rows
        for target, figure in zip((COLUMBIA, MPII), figures, strict=True)
    ]


def _few_shot_finetuning() -> list[Cell]:
    probed = _from_table_1([BECA], (R18, R50), GAZE360)
    return probed + [
        Cell(
            cell.row,
            "Gaze360, fine-tuned",
            figure,
            Training("finetune_beca_few_shot", GAZE360, {"model.backbone": backbone}, cell.run),
            FEW_SHOT,
        )
        for cell, backbone, figure in zip(probed, (R18, R50), (21.81, 22.16), strict=True)
    ]


def _whole_set_finetuning() -> list[Cell]:
    cells = []
    for method, figure in ((BECA, 3.87), (INFOMSE, 3.83)):
        tuned = Training("finetune_beca", MPII, init=run(method, R18, XGAZE).on_everyone())
        cells.append(Cell(f"{method} {R18}", DATASET_TITLES[MPII], figure, tuned, WHOLE_SET))
    return cells


def _label_counts() -> list[Cell]:
    return [
        dataclasses.replace(cell, row=f"{shots} shots")
        for shots, *figures in ((50, 6.75, 6.15), (100, 6.12, 5.44), (200, 6.05, 5.23))
        for cell in grid(
            (COLUMBIA, MPII), [(INFOMSE, R18, *figures)], Probe(int(shots), head="paper")
        )
    ]


def _loss_weights() -> list[Cell]:
    gammas = {5.0: 14.73, 3.0: 14.13, 1.0: 14.59, 0.2: 14.63}
    betas = {0.01: 20.27, 0.05: 20.44, 0.1: 21.27, 1.0: 21.77}
    return [
        dataclasses.replace(cell, row=f"{cell.row}, {weight} {value:g}")
        for weight, figures, method, backbone, preset, probe in (
            ("gamma", gammas, BECA, VIT, XGAZE, FEW_SHOT),
            ("beta", betas, INFOMSE, R50, GAZE360, WHOLE_SET),
        )
        for value, figure in figures.items()
        for cell in grid([preset], [(method, backbone, figure)], probe, {f"method.{weight}": value})
    ]


def _face_target() -> list[Cell]:
    rows = [(ERC, R18, 9.21), (BECA, R18, 8.62), (INFOMSE, R18, 8.51)]
    rows += [(ERC, R50, 9.88), (BECA, R50, 9.31), (INFOMSE, R50, 9.15)]
    faces = grid([MPII], rows, fields={"method.target": "face"}, suffix=", decoding the face")
    return _from_table_1((ERC, BECA, INFOMSE), (R18, R50), MPII) + faces


def _columbia_start() -> list[Cell]:
    own, beca = _from_table_1((ERC, BECA), [R18], COLUMBIA)
    borrowed = dataclasses.replace(own.run, init=beca.run.init)
    cells = [own, Cell(f"{own.row}, from BeCa", own.column, 6.82, borrowed, FEW_SHOT), beca]
    # What the method that each row starts from scores on ETH-XGaze itself.
    starts = zip(cells, (ERC, BECA, BECA), (23.25, 19.40, 19.40), strict=True)
    return [
        Cell(cell.row, "Pretrained", figure, run(method, R18, XGAZE), FEW_SHOT)
        for cell, method, figure in starts
    ] + cells


def _columbia_to_mpii() -> list[Cell]:
    cells = []
    for method, plain, started in ((ERC, 8.40, 5.33), (BECA, 6.15, 4.62), (INFOMSE, 5.06, 4.47)):
        source, row = run(method, R18, COLUMBIA).on_everyone(), f"{method} {R18}"
        unstarted = dataclasses.replace(source, init=None)
        cells.append(Cell(row, "Columbia to MPIIFaceGaze", plain, unstarted, FEW_SHOT, MPII))
        cells.append(Cell(row, "the same, from ETH-XGaze", started, source, FEW_SHOT, MPII))
    return cells


_WHOLE_SET_ROWS = [
    (ERC, R18, 6.22, 23.51),
    (ERC, R50, 6.65, 27.93),
    (BECA, R18, 5.33, 20.35),
    (BECA, R50, 5.56, 21.82),
    (INFOMSE, R18, 5.19, 19.95),
    (INFOMSE, R50, 5.37, 20.27),
]
_EYE_INPUT_ROWS = [
    (BECA, R18, 6.50, 9.38, 36.27),
    (INFOMSE, R18, 6.61, 9.20, 37.27),
    (BECA, R50, 7.58, 9.54, 35.24),
    (INFOMSE, R50, 7.37, 9.30, 35.83),
]

TABLES = {
    "beca1": _MAIN,
    "beca2": _head_pose(),
    "beca3": _cross_dataset(),
    "beca4": _from_table_1((BECA, INFOMSE), [R18], COLUMBIA, MPII),
    "beca5": _few_shot_finetuning(),
    "beca6": grid((MPII, GAZE360), _WHOLE_SET_ROWS, WHOLE_SET),
    "beca7": _whole_set_finetuning(),
    "beca8": _label_counts(),
    "beca9": _loss_weights(),
    "beca10": _face_target(),
    "beca11": grid((COLUMBIA, MPII, GAZE360), _EYE_INPUT_ROWS, fields={"model.input": "eyes"}),
    "beca12": _from_table_1((BECA, INFOMSE, "simclr", ERC), (R18, R50), MPII, GAZE360)
    + grid((MPII, GAZE360), [("infomse", R18, 5.95, 24.93), ("infomse", R50, 6.16, 24.88)]),
    "beca13": _from_table_1((BECA, INFOMSE), [R18], COLUMBIA, MPII, GAZE360)
    + grid([XGAZE], [(BECA, R18, 19.40), (INFOMSE, R18, 18.97)]),
    "beca14": _columbia_start(),
    "beca15": _columbia_to_mpii(),
}
