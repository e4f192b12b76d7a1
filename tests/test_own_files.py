"""No verb destroys a file that is not its own, or meets a damaged one with a traceback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow_datasets as tfds
from conftest import tiny_flags
from PIL import Image

from gazejax import cli
from gazejax.errors import GazeError
from gazejax.evaluation.protocol import interval_over_people, summary
from gazejax.media import images, video
from gazejax.runs.workdir import Workdir

RECORDS = "data/synthetic/face/1.0.0"


@pytest.fixture
def run(pretrained, data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pretrained[0], "W")
    shutil.copytree(data_dir, "data")
    Image.new("RGB", (32, 32)).save("photo.png")

    def run(command, *flags):
        cli.main([*command.split(), *flags, "--data_dir=data"])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "name", ["run.json", "config.json", "result.json", "metrics.jsonl", "head.json", "report.html"]
)
def test_training_leaves_another_programs_files(name, run):
    Path("D").mkdir()
    Path("D", name).write_text('{"format_version": 1}')
    with pytest.raises(SystemExit, match="another program's files"):
        run("pretrain --config=simclr_resnet18 --workdir=D", *tiny_flags())
    assert os.listdir("D") == [name] and Path("D", name).read_text() == '{"format_version": 1}'


@pytest.mark.parametrize("folder", ["data/X/face/1.0.0", RECORDS])
def test_a_build_leaves_files_that_are_not_records(folder, run):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "thesis.tex").write_text("mine")
    with pytest.raises(SystemExit, match="not gazejax's records"):
        run(f"build synthetic --count=2 --replace --name={folder.split('/')[1]}")
    assert Path(folder, "thesis.tex").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("inspect synthetic --output=", "sheet.png"),
        ("report W --no_faces --output=", "page.html"),
        ("export --workdir=W --output=", "model.onnx"),
        ("export --workdir=W --output=", "model.stablehlo"),
        ("export --workdir=W --output=", "model.safetensors"),
        ("predict photo.png --workdir=W --cropped --output=.", "predictions.csv"),
    ],
)
def test_an_output_replaces_only_an_earlier_one(command, name, run):
    flagged = command.endswith("=")
    for _ in range(2):
        run(command + name * flagged)
    for target in (name, "labels.csv")[: 1 + flagged]:
        Path(target).write_text("mine")
        with pytest.raises(SystemExit, match=r"did not write it|must end in"):
            run(command + target * flagged)
        assert Path(target).read_text() == "mine"


@pytest.mark.parametrize(
    "command", ["fit", "export --output=m.safetensors", "predict photo.png --cropped"]
)
def test_an_unfinished_run_is_used_only_on_request(command, run):
    shutil.rmtree("W/checkpoints/6")
    with pytest.raises(SystemExit, match="at step 4 of 6"):
        run(command, "--workdir=W")
    run(command, "--workdir=W", "--unfinished")
    assert "checkpoint 4 of an unfinished run" in run("probe --workdir=W")


def test_a_damaged_cache_or_log_changes_nothing(run):
    expected, entries = run("probe --workdir=W"), Workdir("W").metrics()
    (cache,) = Path("W/features").glob("*.npy")
    whole, half = cache.read_bytes(), cache.stat().st_size // 2
    for damaged in (whole[:half], whole[:half] + bytes(len(whole) - half), b""):
        cache.write_bytes(damaged)
        assert run("probe --workdir=W") == expected
    lines = Path("W/metrics.jsonl").read_bytes()
    Path("W/metrics.jsonl").write_bytes(b'\xff{"st\n[]\n{"step": "x"}\n' + lines)
    assert Workdir("W").metrics() == entries


@pytest.mark.parametrize("text", ["", "{}", "[]", "half", "without its last field"])
@pytest.mark.parametrize(
    "file",
    [
        *(f"W/{name}.json" for name in ("run", "config", "head")),
        *(f"{RECORDS}/{name}" for name in ("gazejax.json", "index.npz", "dataset_info.json")),
    ],
)
def test_a_damaged_file_is_named(file, text, run):
    whole = Path(file).read_bytes()
    renamed = whole
    for field in (b'"bias"', b'"crop"', b'"backbone"', b'"splits"', b"subject.npy"):
        renamed = renamed.replace(field, field.upper())
    changes = {"half": whole[: len(whole) // 2], "without its last field": renamed}
    Path(file).write_bytes(changes.get(text, text.encode()))
    shutil.rmtree("W/features")
    with pytest.raises(SystemExit, match=f"{Path(file).name} is damaged"):
        run("predict photo.png --cropped" if "head" in file else "probe", "--workdir=W")


def test_a_probe_needs_no_right_to_write(run, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Read-only file system")

    shutil.rmtree("W/features")
    monkeypatch.setattr(Workdir, "write_bytes", refuse)
    assert "100-shot error" in run("probe --workdir=W")


def test_a_name_that_is_not_utf8_is_refused(run):
    Path("faces").mkdir()
    Path(os.fsdecode(b"faces/caf\xe9.mp4")).touch()
    for command in ("build folder --source=faces", "predict faces --workdir=W --cropped"):
        with pytest.raises(SystemExit, match=r"caf\\xe9.mp4 is not UTF-8"):
            run(command)


def test_absurd_sizes_are_refused_at_once(run, monkeypatch):
    with pytest.raises(SystemExit, match="from 1 to 10,000,000"):
        run("build synthetic --count=1000000000000")
    with pytest.raises(SystemExit, match="at most 1,000 draws"):
        run("calibrate --workdir=W --draws=100000")
    writer = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 6, (64, 48))
    writer.write(np.zeros((48, 64, 3), np.uint8))
    writer.release()
    monkeypatch.setattr(images, "MAX_PIXELS", 3000)
    with pytest.raises(GazeError, match="limit of 3,000 pixels"):
        next(video.frames(Path("clip.mp4")))


def test_a_closed_pipe_ends_a_verb_quietly(run):
    command = [sys.executable, "-m", "gazejax", "inspect", "synthetic", "--data_dir=data"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_tfds_opens_records_after_the_builders_are_imported(data_dir):
    assert (
        len(tfds.data_source("synthetic/face", data_dir=data_dir, download=False)["train"]) == 500
    )


def test_a_flipped_test_label_is_named(pretrained):
    result = pretrained[1] | {"correlation": {"pitch": 0.8, "yaw": -0.9}}
    assert "pitch 0.80, yaw -0.90" in summary(result)
    assert "The yaw of the predictions runs against" in summary(result)
    assert "The pitch" not in summary(result)


def test_the_interval_is_students_over_people():
    import scipy.stats

    errors = np.random.default_rng(0).gamma(9, size=(7, 10))
    means = errors.mean(1)
    expected = scipy.stats.t.interval(0.95, 6, means.mean(), scipy.stats.sem(means))
    assert interval_over_people(errors.ravel(), np.arange(70) // 10) == pytest.approx(expected)
