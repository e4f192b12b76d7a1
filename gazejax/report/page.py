"""Lays runs out side by side on one page."""

from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib
from etils import epath
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from gazejax.config.defaults import flattened
from gazejax.evaluation import figures
from gazejax.parallel import cluster
from gazejax.report import content
from gazejax.runs.run import Run


def leave_in(run: Run) -> epath.Path:
    """Writes a run's own page into its folder. Every process of a job must call this."""
    html = render([run])
    if cluster.is_lead():
        run.workdir.write_bytes("report.html", html)
    return run.path / "report.html"


def render(runs: list[Run], data_dir: str | None = None, faces: bool = True) -> bytes:
    names = [run.path.name for run in runs]
    if len(set(names)) < len(names):
        names = [f"{run.path.parent.name}/{run.path.name}" for run in runs]
    sections = [
        content.gather(run, name, data_dir, faces) for run, name in zip(runs, names, strict=True)
    ]
    configs = [flattened(run.config) for run in runs]
    fields = {
        name: [str(c.get(name, "")) for c in configs] for name in sorted(set().union(*configs))
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gazejax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )

    def drawn(figure: Figure) -> str:
        return content.data_url(figures.png(figure), "png")

    def chart(draw: Callable[[dict[str, Any]], Figure], section: content.Section) -> str:
        own_colour = cycler(color=[figures.colour(sections.index(section))])
        with matplotlib.rc_context({"axes.prop_cycle": own_colour}):
            return drawn(draw(section.analysis))

    page = templates.get_template("page.html").render(
        runs=sections,
        fields=fields,
        figures=figures,
        drawn=drawn,
        chart=chart,
    )
    return page.encode(errors="replace")
