"""Draws an analysis. Each figure takes the dictionary that `analysis.analyze` returns."""

import io
from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.figure import Figure

ERROR = "error (degrees)"


def colour(run: int) -> str:
    return colors.to_hex(f"C{run}")


def _panels(count: int, width: float = 3.8, rows: int = 1, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * count, 0.9 + 2 * rows), layout="constrained")
    panels = figure.subplots(rows, count, squeeze=False, **options).ravel()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="0.92")
        panel.set_axisbelow(True)
    return figure, panels


def error_by_labels(runs: list[list[dict[str, Any]]]) -> Figure:
    """One line for each run's results at several numbers of labels."""
    figure, (panel,) = _panels(1, 7.6)
    for number, results in enumerate(runs):
        line = ([r[name] for r in results] for name in ("shots", "error_deg", "error_std_deg"))
        panel.errorbar(*line, fmt="o-", color=colour(number), capsize=3)
    panel.set(xscale="log", xlabel="labels", ylabel=ERROR, ylim=0)
    counts = sorted({result["shots"] for results in runs for result in results})
    panel.set_xticks(counts, counts)
    panel.minorticks_off()
    return figure


def error_by_angle(analysis: dict[str, Any]) -> Figure:
    figure, panels = _panels(2, rows=len(analysis["error_by_angle"]) // 2, sharey=True)
    for panel, (name, bins) in zip(panels, analysis["error_by_angle"].items(), strict=True):
        panel.plot(bins["degrees"], bins["error_deg"], "o-")
        panel.set_xlabel(f"{name.replace('_', ' ')} (degrees)")
    for panel in panels[::2]:
        panel.set(ylabel=ERROR, ylim=0)
    return figure


def predicted_against_true(analysis: dict[str, Any]) -> Figure:
    figure, panels = _panels(2)
    figure.set_figheight(3.8)
    labels, answers = (
        np.array(analysis["predicted_against_true"][name])
        for name in ("label_deg", "predicted_deg")
    )
    for axis, (panel, angle) in enumerate(zip(panels, ("pitch", "yaw"), strict=True)):
        panel.scatter(
            labels[:, axis], answers[:, axis], s=10, alpha=min(1, 0.25 + 50 / len(labels))
        )
        panel.axline((0, 0), slope=1, color="black", linestyle=":")
        panel.set(xlabel=f"true {angle} (degrees)", ylabel=f"predicted {angle} (degrees)")
    return figure


def error_by_person(analysis: dict[str, Any]) -> Figure:
    errors = analysis["error_by_subject"]
    figure, (panel,) = _panels(1, min(max(7.6, 0.2 * len(errors)), 40))
    panel.bar(range(len(errors)), list(errors.values()))
    panel.set_xticks(
        range(len(errors)), [name[:14] for name in errors], rotation=90, parse_math=False
    )
    panel.axhline(analysis["error_deg"], color="black", linestyle=":")
    panel.set(xlabel="test subject", ylabel=ERROR)
    return figure


def tsne(analysis: dict[str, Any]) -> Figure:
    figure, panels = _panels(2)
    points, gaze = (np.reshape(analysis["tsne"][name], (-1, 2)) for name in ("points", "gaze_deg"))
    for panel, values, angle in zip(panels, gaze.T, ("pitch", "yaw"), strict=True):
        figure.colorbar(
            panel.scatter(*points.T, c=values, s=8, cmap="coolwarm"),
            label=f"gaze {angle} (degrees)",
        )
        panel.set(xticks=[], yticks=[])
    return figure


def training(analysis: dict[str, Any]) -> Figure:
    """The logged curves, which are of training people alone."""
    curves = analysis["curves"]
    labels = {"loss": "loss", "mse": "reconstruction MSE", "online_error_deg": f"probe {ERROR}"}
    shown = [(name, label) for name, label in labels.items() if curves[name] or name == "loss"]
    figure, panels = _panels(len(shown), 7.6 / len(shown), sharex=True)
    for panel, (name, label) in zip(panels, shown, strict=True):
        panel.plot(*np.reshape(curves[name], (-1, 2)).T, ".-")
        panel.set(xlabel="step", ylabel=label)
    return figure


def reconstruction_and_gaze(analysis: dict[str, Any]) -> Figure:
    """BeCa's Figure 3: both errors on the test people, each on its own axis."""
    figure, (left,) = _panels(1, 7.6)
    points, right = analysis["reconstruction_and_gaze"], left.twinx()
    axes = {"mse": (left, "reconstruction MSE"), "error_deg": (right, f"gaze {ERROR}")}
    for number, (name, (panel, label)) in enumerate(axes.items()):
        line = ([point[key] for point in points] for key in ("step", name))
        panel.plot(*line, "o-", color=colour(number))
        panel.set_ylabel(f"{label} on test people", color=colour(number))
    left.set_xlabel("step")
    return figure


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def draw_all(analysis: dict[str, Any]) -> dict[str, bytes]:
    """PNG files by name."""
    drawn = [predicted_against_true, error_by_angle, error_by_person, training]
    if analysis["tsne"]["points"]:
        drawn.append(tsne)
    if analysis["reconstruction_and_gaze"]:
        drawn.append(reconstruction_and_gaze)
    return {f"{draw.__name__}.png": png(draw(analysis)) for draw in drawn}
