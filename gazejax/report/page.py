"""Lays runs out side by side on one page."""

from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from gazejax.evaluation import figures
from gazejax.report import content
from gazejax.training import resume
from gazejax.workdir import Workdir


def render(workdirs: list[Workdir], data_dir: str | None = None, faces: bool = True) -> bytes:
    names = [workdir.path.name for workdir in workdirs]
    if len(set(names)) < len(names):
        names = [f"{w.path.parent.name}/{w.path.name}" for w in workdirs]
    runs = [
        content.gather(w, name, data_dir, faces) for w, name in zip(workdirs, names, strict=True)
    ]
    configs = [resume.fields(workdir.config, ()) for workdir in workdirs]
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

    def chart(draw: Callable[[dict[str, Any]], Figure], run: content.Run) -> str:
        own_colour = cycler(color=[figures.colour(runs.index(run))])
        with matplotlib.rc_context({"axes.prop_cycle": own_colour}):
            return drawn(draw(run.analysis))

    page = templates.get_template("page.html").render(
        runs=runs,
        fields=fields,
        figures=figures,
        drawn=drawn,
        chart=chart,
    )
    return page.encode(errors="replace")
