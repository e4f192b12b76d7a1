"""Lays runs out side by side on one page."""

import jinja2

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
    page = templates.get_template("page.html").render(
        runs=runs,
        fields=fields,
        figures=figures,
        drawn=lambda figure: content.data_url(figures.png(figure), "png"),
    )
    return page.encode(errors="replace")
