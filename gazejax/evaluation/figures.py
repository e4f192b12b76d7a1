"""Draws an analysis. Each figure takes the dictionary that `analysis.analyze` returns."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

ERROR = "error (degrees)"


def _panels(count: int, width: float = 4.0, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * count, 3.4), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def error_by_angle(analysis: dict[str, Any]) -> Figure:
    figure, panels = _panels(len(analysis["error_by_angle"]), 3.2, sharey=True)
    for panel, (name, bins) in zip(panels, analysis["error_by_angle"].items(), strict=True):
        panel.plot(bins["degrees"], bins["error_deg"], "o-")
        panel.set_xlabel(f"{name.replace('_', ' ')} (degrees)")
    panels[0].set(ylabel=ERROR, ylim=0)
    return figure


def error_by_person(analysis: dict[str, Any]) -> Figure:
    errors = analysis["error_by_subject"]
    figure, (panel,) = _panels(1, min(max(5, 0.2 * len(errors)), 40))
    panel.bar(range(len(errors)), list(errors.values()))
    panel.set_xticks(range(len(errors)), list(errors), rotation=90, parse_math=False)
    panel.axhline(analysis["error_deg"], color="black", linestyle=":")
    panel.set(xlabel="test subject", ylabel=ERROR)
    return figure


def tsne(analysis: dict[str, Any]) -> Figure:
    figure, panels = _panels(2)
    points, gaze = (np.reshape(analysis["tsne"][name], (-1, 2)) for name in ("points", "gaze_deg"))
    for panel, values, angle in zip(panels, gaze.T, ("pitch", "yaw"), strict=True):
        figure.colorbar(panel.scatter(*points.T, c=values, s=5), label=f"gaze {angle} (degrees)")
        panel.set(xticks=[], yticks=[])
    return figure


def training(analysis: dict[str, Any]) -> Figure:
    """Reconstruction error beside probe error, as in BeCa's Figure 3; the loss if none decodes."""
    curves = analysis["curves"]
    left = ("mse", "reconstruction MSE") if curves["mse"] else ("loss", "loss")
    right = ("online_error_deg", f"probe {ERROR}, training subjects")
    figure, panels = _panels(2, sharex=True)
    for panel, (name, label) in zip(panels, (left, right), strict=True):
        panel.plot(*np.reshape(curves[name], (-1, 2)).T, ".-")
        panel.set(xlabel="step", ylabel=label)
    return figure


def draw_all(analysis: dict[str, Any]) -> dict[str, bytes]:
    """PNG files by name."""
    files = {}
    for draw in (error_by_angle, error_by_person, tsne, training):
        file = io.BytesIO()
        draw(analysis).savefig(file, format="png", dpi=130)
        files[f"{draw.__name__}.png"] = file.getvalue()
    return files
