"""Counts and pictures that show at a glance whether a dataset was read correctly."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gazejax import geometry
from gazejax.data import views
from gazejax.data.dataset import Dataset
from gazejax.geometry import EYE_SIZE

SHEET_ROWS, SHEET_COLUMNS = 4, 8


def counts(dataset: Dataset) -> dict[str, Any]:
    index, by_split = dataset.index, {}
    for split in dataset.metadata["splits"]:
        subjects, images = np.unique(index["subject"][index["split"] == split], return_counts=True)
        by_split[split] = dict(zip(subjects.tolist(), images.tolist(), strict=True))
    known = {name[4:]: int(flags.sum()) for name, flags in index.items() if name[:4] == "has_"}
    described = {"dataset": dataset.name, "path": str(dataset.path), **dataset.metadata}
    return described | {"with": known, "by_subject": by_split}


def summary(counted: dict[str, Any]) -> str:
    height, width = counted["size"]
    lines = [
        f"{counted['dataset']}: {counted['examples']} images, {width} wide and {height} high; "
        f"{counted['skipped']} skipped",
        "with " + ", ".join(f"{name}: {count}" for name, count in counted["with"].items()),
    ]
    for split, subjects in counted["by_subject"].items():
        lines.append(f"{split}: {sum(subjects.values())} images of {len(subjects)} subjects")
        lines += [f"  {count:>7}  {subject}" for subject, count in subjects.items()]
    return "\n".join(lines)


def draw_face(panel: Axes, dataset: Dataset, row: int) -> None:
    """The face, its eye boxes, and an arrow along its gaze."""
    index, (height, width) = dataset.index, dataset.size
    panel.imshow(dataset.images([row])[0])
    start = np.array([width, height]) / 2
    if index["has_eye_corners"][row]:
        centres, widths = map(np.asarray, views.eye_boxes(index["eye_corners"][row]))
        start = centres.mean(0)
        for centre, box_width in zip(centres, widths, strict=True):
            extent = box_width * np.array([1, EYE_SIZE[0] / EYE_SIZE[1]])
            panel.add_patch(Rectangle(centre - extent / 2, *extent, fill=False, color="cyan"))
    if index["has_eyes"][row]:
        inset = panel.inset_axes((0, 0, 0.3, 0.36))
        inset.imshow(dataset.images([row], "eyes")[0])
        inset.set_axis_off()
    title = index["subject"][row][:18]
    if index["has_gaze"][row]:
        dx, dy = 0.6 * width * geometry.angles_to_vector(index["gaze"][row])[:2]
        panel.arrow(start[0], start[1], dx, dy, width=width / 90, color="red")
        title += "\npitch {:.0f}, yaw {:.0f}".format(*np.degrees(index["gaze"][row]) + 0.0)
    panel.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    panel.set_title(title, fontsize=8, parse_math=False)


def figure(dataset: Dataset) -> Figure:
    sheet_height = SHEET_ROWS * (1.7 * dataset.size[0] / dataset.size[1] + 0.4)
    page = Figure(figsize=(14, 2.4 + sheet_height), layout="constrained")
    top, bottom = page.subfigures(2, 1, squeeze=False, height_ratios=[2.4, sheet_height])[:, 0]
    for panels, field in zip(top.subplots(1, 4).reshape(2, 2), ("gaze", "head_pose"), strict=True):
        angles = np.degrees(dataset.index[field][dataset.index[f"has_{field}"]], dtype=float)
        for panel, values, name in zip(panels, angles.T, ("pitch", "yaw"), strict=True):
            panel.hist(values, bins=41)
            panel.set_xlabel(f"{field.replace('_', ' ')} {name} (degrees)")
    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[: SHEET_ROWS * SHEET_COLUMNS])
    for number, panel in enumerate(bottom.subplots(SHEET_ROWS, SHEET_COLUMNS).flat):
        panel.set_axis_off()
        if number < len(rows):
            draw_face(panel, dataset, int(rows[number]))
    return page
