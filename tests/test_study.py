"""A lab's own study: videos in, with no labels or a few, and a model and an error out."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import tiny_flags
from test_report import Page

import gazejax
from data_builders import columbia
from gazejax import cli, geometry
from gazejax.data.dataset import Dataset
from gazejax.faces.screen import Screen
from gazejax.readout import features, heads, teacher
from gazejax.runs.run import Run

ROOT = Path(__file__).parents[1]
SMALL = tiny_flags(steps=2, batch_size=8)
pytestmark = pytest.mark.usefixtures("face_models")


@pytest.fixture
def lab(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "records"))
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 1)
    shutil.copytree(real_data / "clips", "videos", copy_function=shutil.copyfile)
    Path("videos").chmod(0o755)
    shutil.copyfile("videos/one_person.mp4", "clip.mp4")


def commands_of(page):
    return re.findall(r"^gazejax (.*)$", (ROOT / "docs" / page).read_text(), re.MULTILINE)


def test_the_tutorial_from_videos_to_predictions(lab, capsys):
    build, pretrain, predict, select, rebuild, fit, export, _ = map(
        shlex.split, commands_of("tutorial-videos.md")
    )
    cli.main(build)
    dataset = Dataset("folder")
    tracks = {"one_person.mp4 face 0", "two_people.mp4 face 0", "two_people.mp4 face 1"}
    assert set(dataset.index["subject"]) == tracks and dataset.name == "folder/band"
    assert not [s for s in dataset.sources(range(len(dataset))) if "one_person.mp4 frame 61" in s]
    cli.main([*pretrain, *SMALL])
    printed = capsys.readouterr()
    assert "fitted on no labels" in printed.out and "Say who is who" in printed.err
    cli.main(predict)
    with open("predictions/predictions.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["status"] == "ok"]
    assert len(rows) > 50 and np.median([abs(float(row["yaw_deg"])) for row in rows]) < 20
    with pytest.raises(SystemExit, match="can be called unseen"):
        cli.main(["probe", "--workdir=run", "--split=all"])

    cli.main(select)
    table = Path("videos/to_label.csv")
    table.write_text(table.read_text("utf-8").replace(",,\n", ",-3,4\n"), "utf-8")
    cli.main([*rebuild, "--trust_labels"])
    cli.main([*fit, "--json"])
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (result["labels"], result["unseen"], result["split"]) == (
        25,
        False,
        "leave one track out",
    )
    cli.main(export)
    assert gazejax.load("model.gazejax").fitted.labels == 25


def test_the_notebook(lab, monkeypatch):
    small = {"backbone": "tiny", "steps": 2, "batch_size": 8, "model.weights": "none"}
    pretrain = gazejax.pretrain
    monkeypatch.setattr(
        gazejax, "pretrain", lambda *a, **k: pretrain(*a, **k | small), raising=False
    )
    cells = json.loads((ROOT / "examples" / "videos.ipynb").read_text())["cells"]
    names = {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert len(names["yaws"]) > 50 and names["losses"] and Path("model.gazejax").exists()


@pytest.fixture(scope="module")
def bands(real_data):
    """Faces, subjects, corners and gazes of ten people outside the teacher's fold."""
    source = real_data / "columbia_eyepair"
    table = columbia.read_corners(source / columbia.CORNERS_FILE)
    people = [f for f in sorted(source.glob("0*")) if int(f.name) % 5 != 1][:10]
    paths = [path for folder in people for path in sorted(folder.glob("*.jpg"))[::2]]
    photos = [columbia.Photo(p, table[p.stem.lower()]) for p in paths if p.stem.lower() in table]
    records = [columbia.read_photo(photo, "band", 0) for photo in photos]
    fields = ("face", "subject", "eye_corners", "gaze")
    return [np.array([getattr(record, field) for record in records]) for field in fields]


def test_the_teachers_readings_follow_the_labels_unshrunk(bands, tmp_path):
    dataset = gazejax.from_arrays(*bands[:3], data_dir=tmp_path)
    sideways, upwards = teacher.terms(dataset, np.arange(len(dataset)))
    truth = geometry.angles_to_vector(bands[3])
    for axis, reading in enumerate((sideways @ teacher.SIDEWAYS, upwards @ teacher.UPWARDS)):
        assert 0.75 < np.polyfit(truth[:, axis], reading, 1)[0] < 1.25
        assert np.corrcoef(truth[:, axis], reading)[0, 1] > 0.55


def test_with_good_features_no_labels_do_and_five_do_better(bands, tmp_path, monkeypatch):
    faces, subjects, corners, gaze = bands
    # Stand-ins for the recipe's features: the gaze, turned and scaled, with some noise.
    noisy = gaze + np.random.default_rng(0).normal(0, 0.03, gaze.shape)
    z = np.float32(np.c_[noisy[:, :1] * [3, -2], noisy[:, 1:] * [5, 1]] + [1, 2, 0, 0])
    monkeypatch.setattr(features.Cache, "__call__", lambda _, rows: z[rows])
    fields = {"model.backbone": "tiny", "model.weights": "none", "steps": 0, "data.fold": 2}
    is_test = subjects.astype(int) % 5 == 2
    only_test = np.where(is_test[:, None], gaze, np.nan)
    results = []
    for name, labels in (("none", only_test), ("all", gaze)):
        data = gazejax.from_arrays(faces, subjects, corners, labels, data_dir=tmp_path)
        model = gazejax.pretrain("gazejax_resnet18", data, fields, workdir=tmp_path / name)
        results.append(json.loads((tmp_path / name / "result.json").read_text()))
    assert (results[0]["shots"], results[0]["head"], results[0]["unseen"]) == (0, "geometric", True)
    errors = [gazejax.probe(model, shots=shots)["error_deg"] for shots in (0, 5)]
    # Whether the training people have labels makes no difference to a head that reads none.
    assert errors[0] == pytest.approx(results[0]["error_deg"], abs=1e-4)
    assert errors[1] < errors[0] < 7


def test_labels_overrule_a_teacher_that_is_far_off():
    rng, taught = np.random.default_rng(0), teacher.Teacher.__new__(teacher.Teacher)
    taught.head = heads.Heads(np.zeros((1, 2, 2)), np.zeros((1, 1, 2)))
    taught._mean, taught._whitening = np.zeros(2), np.eye(2)[..., None]
    z = rng.normal(size=(20, 9, 2))
    corrected = taught.corrected(z, 0.3 * z + 0.4)
    assert np.abs(corrected(np.ones((1, 2))) - 0.7).max() < 0.05


def test_a_few_labels_give_an_error_by_person_and_on_the_screen(pretrained, data_dir, tmp_path):
    run = Run.open(shutil.copytree(pretrained[0], tmp_path / "run"))
    dataset = Dataset("synthetic", shutil.copytree(data_dir, tmp_path / "data"))
    rows = np.arange(500)
    labelled = (rows % 5 != 1) & (rows < 30)
    seated = {"eye_position": np.tile([0, 0, 600.0], (500, 1)), "focal_share": np.ones(500)}
    index = (
        dataset.index | seated | {"has_gaze": labelled, "to_crop": np.tile(np.eye(3), (500, 1, 1))}
    )
    np.savez(dataset.path / "index.npz", **index)
    metadata = dataset.metadata | {"screen": Screen((400, 300)).to_json()}
    (dataset.path / "gazejax.json").write_text(json.dumps(metadata))
    shutil.rmtree(run.path / "features")
    cli.main(
        ["report", str(run.path), f"--output={tmp_path}/r.html", f"--data_dir={tmp_path}/data"]
    )
    text = Page(tmp_path / "r.html").text

    z = gazejax.load(run.path).embed(np.stack(dataset.images(rows[labelled])))
    gaze, predicted = dataset.index["gaze"][labelled], []
    for person in range(len(z)):
        others = np.arange(len(z)) != person
        predicted.append(heads.fit(z[None, others], gaze[None, others], "ridge")(z[person])[0, 0])
    vectors = geometry.angles_to_vector([predicted, gaze])
    on_screen = np.linalg.norm(np.subtract(*(600 * vectors[..., :2] / vectors[..., 2:])), axis=1)
    assert f"{geometry.angular_error(predicted, gaze).mean():.2f}°" in text
    assert f"the error is {on_screen.mean():.0f} mm" in text and "leave one person out" in text
    assert "label some pictures of 0001, 0006" in text and "unseen people (" not in text
    assert "Predicted against true" in text and "Error against labels" not in text


def test_a_band_under_another_name_is_found_by_that_name(lab, capsys):
    cli.main(["build", "folder/band", "--source=videos", "--name=lab", "--fps=6"])
    cli.main(
        [
            "pretrain",
            "--config.data.name=lab",
            "--workdir=W",
            "--no_report",
            *tiny_flags(steps=0, batch_size=8),
        ]
    )
    assert " on lab/band, no test subjects" in capsys.readouterr().out
