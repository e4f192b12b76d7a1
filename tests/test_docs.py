"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import tiny_flags

import gazejax
from gazejax import cli
from gazejax.config import loading
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.methods import base
from gazejax.models import backbones
from gazejax.sweeps import sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

FACES = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)


def examples(name):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)


def shrink(monkeypatch, data_dir):
    """Makes the examples' runs tiny."""
    small = {
        "backbone": "tiny",
        "model.weights": "none",
        "data.size": (),
        "steps": 2,
        "log_every": 2,
    }
    pretrain = gazejax.pretrain
    monkeypatch.setattr(gazejax, "pretrain", lambda *a, **k: pretrain(*a, **k | small))
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))


@pytest.mark.usefixtures("face_models")
def test_the_python_api(pretrained, real_data, data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("W").symlink_to(pretrained[0])
    cli.main(["export", "--workdir=W", "--output=model.onnx"])
    shrink(monkeypatch, shutil.copytree(data_dir, tmp_path / "records"))
    dataset = Dataset("synthetic", data_dir)
    names = {"faces": np.stack(dataset.images(range(500))), "people": dataset.index["subject"]}
    names |= {"corners": dataset.index["eye_corners"], "gaze": dataset.index["gaze"]}
    exec("\n".join(examples("python.md")), names)
    assert names["result"]["shots"] == 25 and Path("model.gazejax").exists()
    capsys.readouterr()
    names["watch"](names["cv2"].VideoCapture(str(real_data / "clips" / "one_person.mp4")))
    assert capsys.readouterr().out.count("0 [") >= 55
    assert names["features"].shape == (5, 16)
    np.testing.assert_allclose(np.degrees(names["gaze"][:, 1]), names["yaw"], atol=0.01)


def test_adding_a_method(data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("lab").mkdir()
    method, config, script = examples("adding-a-method.md")
    Path("lab/my_method.py").write_text(method)
    Path("my_config.py").write_text(config)
    flags = [*tiny_flags(steps=2), f"--data_dir={data_dir}", "--no_report"]
    cli.main(["pretrain", "--config=my_config.py", *flags])
    assert "50-shot error" in capsys.readouterr().out

    shrink(monkeypatch, data_dir)
    names = {"__name__": "notebook"}
    exec(method + script, names)
    monkeypatch.setattr(base, "_REGISTERED", {})  # As in another process.
    assert gazejax.load(names["model"].run.path).predict(FACES).shape == (2, 2)


def test_adding_a_backbone(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))
    monkeypatch.setattr(backbones, "BACKBONES", dict(backbones.BACKBONES))
    names = {}
    exec("\n".join(examples("adding-a-backbone.md")), names)
    del backbones.BACKBONES["Small"]
    with pytest.raises(GazeError, match="register_backbone"):
        gazejax.load("small.gazejax")
    gazejax.register_backbone("Small", names["Small"])
    features = gazejax.load("small.gazejax").embed(FACES)
    np.testing.assert_array_equal(features, names["model"].embed(FACES))
    flipped = names["model"].embed(FACES[:, :, ::-1])
    np.testing.assert_allclose(flipped, features * [1, 1, -1, -1], atol=1e-3)


def test_the_tutorial_from_a_dataset_to_a_table(real_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "records"))
    source = real_data / "columbia_eyepair"
    Path("columbia").mkdir()
    for name in ("0001", "0002", "0003", "eye_corner_locations.csv"):
        Path("columbia", name).symlink_to(source / name)
    # One row of the table, of a small model that takes no step.
    monkeypatch.setitem(sweep.TABLES, "columbia_band", sweep.TABLES["columbia_band"][:1])
    monkeypatch.setattr(sweep, "_run", lambda arguments: cli.main([*arguments, "--no_report"]))
    text = (ROOT / "docs" / "tutorial-paper.md").read_text()
    for words in map(shlex.split, re.findall(r"^gazejax (.*)$", text, re.MULTILINE)):
        trains = words[0] in ("pretrain", "sweep") and "--list" not in words
        cli.main(words + (tiny_flags(steps=0) if trains else []))
    printed = capsys.readouterr().out
    assert "paper head" in printed and "--config=beca_resnet18:columbia_band" in printed
    assert "13.01" in Path("table.tex").read_text() and Path("beca/report.html").exists()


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
