"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import tiny_flags

from gazejax import cli
from gazejax.config import loading

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(name):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)


@pytest.mark.usefixtures("face_models")
def test_the_python_api(pretrained, real_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("W").symlink_to(pretrained[0])
    cli.main(["export", "--workdir=W", "--output=model.onnx"])
    names = {}
    exec("\n".join(examples("python.md")), names)
    capsys.readouterr()
    names["watch"](names["cv2"].VideoCapture(str(real_data / "clips" / "one_person.mp4")))
    assert capsys.readouterr().out.count("0 [") >= 55
    assert names["features"].shape == (5, 16)
    np.testing.assert_allclose(np.degrees(names["gaze"][:, 1]), names["yaw"], atol=0.01)


def test_adding_a_method(data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("lab").mkdir()
    for name, text in zip(
        ("lab/my_method.py", "my_config.py"), examples("adding-a-method.md"), strict=True
    ):
        Path(name).write_text(text)
    flags = [*tiny_flags(steps=2), f"--data_dir={data_dir}", "--no_report"]
    cli.main(["pretrain", "--config=my_config.py", *flags])
    assert "50-shot error" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page):
    text = page.read_text()
    code = "".join(re.findall(r"```sh\n[^`]*|\n    .*", text))
    lines = re.findall(r"^ *gazejax (\w+ .*)$", code, re.MULTILINE)
    for line in lines + re.findall(r"\| `gazejax (\w+ .*?)`", text):
        if "CONFIG" not in line:
            words = shlex.split(re.sub(r"[][]", "", line), comments=True)
            args, overrides = cli.flags.parser().parse_known_args(words)
            assert loading.load(args.config, overrides) if "config" in args else not overrides
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
