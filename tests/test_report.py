"""The HTML page: what it holds, what it leaves out, and whose text stays text."""

import html.parser
import shutil

import numpy as np
import pytest

from gazejax import cli
from gazejax.data.dataset import Dataset

HOSTILE = "<img src=x onerror=alert(1)> $\\frac{$"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def addresses(self):
        return [a[key] for _, a in self.tags for key in ("src", "href") if key in a]


def test_runs_stand_side_by_side_and_names_stay_text(pretrained, data_dir, tmp_path):
    dataset = Dataset("synthetic", shutil.copytree(data_dir, tmp_path / "data"))
    subjects = np.char.add(dataset.index["subject"], HOSTILE)
    np.savez(dataset.path / "index.npz", **dataset.index | {"subject": subjects})
    runs = [shutil.copytree(pretrained[0], tmp_path / name) for name in (HOSTILE, "unscored")]
    config = runs[1] / "config.json"
    config.write_text(config.read_text().replace('"split": "fold"', '"split": "none"'))
    output = tmp_path / "page.html"
    cli.main(["report", *map(str, runs), f"--output={output}", f"--data_dir={tmp_path}/data"])
    page = Page(output)
    assert f"{pretrained[1]['error_deg']:.2f}°" in page.text and "no test subjects" in page.text
    assert f"1{HOSTILE}" in page.text and not any("onerror" in a for _, a in page.tags)
    assert all(address.startswith("data:") for address in page.addresses())
    # The run with no test people is scored by leaving each person's labels out.
    assert [tag for tag, _ in page.tags].count("image") == 2 * 16
    assert sum(a.get("class") == "strip" for _, a in page.tags) == 6
    assert sum(a.get("class") == "differs" for _, a in page.tags) == 1


def test_no_faces_leaves_only_the_charts(pretrained, tmp_path):
    cli.main(["report", str(pretrained[0]), f"--output={tmp_path}/page.html", "--no_faces"])
    page = Page(tmp_path / "page.html")
    assert len([address for address in page.addresses() if address != "data:,"]) == 6
    with pytest.raises(SystemExit, match="not a gazejax work directory"):
        cli.main(["report", str(tmp_path)])
