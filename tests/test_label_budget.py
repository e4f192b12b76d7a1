"""Picking which images to label, and calibrating for one person."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from test_predict import detector, photo, predict, write_video  # noqa: F401

import gazejax
from gazejax import cli, geometry
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.evaluation import selection
from gazejax.inference import personal
from gazejax.readout import heads
from gazejax.readout.calibration import Calibration, check_samples


@pytest.fixture
def verb(pretrained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pretrained[0], "W")

    def run(name, *flags):
        cli.main([name, "--workdir=W", *flags, "--json"])
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return run


def test_picked_labels_fit_a_better_head_than_random_ones():
    rng, errors = np.random.default_rng(0), []
    for _ in range(30):
        z, people = rng.normal(size=(200, 4)), rng.integers(0, 20, 200)
        gaze = z @ rng.normal(size=(4, 2))
        labels = gaze + rng.normal(0, 0.3, (200, 2)) + rng.normal(0, 0.2, (20, 2))[people]
        picks = selection.pick(z, people, 8)
        assert len(set(picks)) == 8
        rows = np.stack([picks, rng.choice(200, 8, replace=False)])
        errors.append(np.abs(heads.fit(z[rows], labels[rows], "ridge")(z) - gaze).mean((1, 2)))
    picked, random = np.mean(errors, 0)
    assert picked < 0.7 * random


def test_a_second_round_goes_on_from_the_first():
    rng = np.random.default_rng(0)
    z, people = rng.normal(size=(50, 4)), rng.integers(0, 5, 50)
    picks = selection.pick(z, people, 10)
    order = np.r_[picks[:4], np.setdiff1d(np.arange(50), picks[:4])]
    assert order[selection.pick(z[order], people[order], 6, known=4)].tolist() == picks[4:].tolist()
    assert sorted(selection.pick(np.zeros((5, 4)), np.zeros(5), 5)) == list(range(5))


def test_select_names_training_images_and_overwrites_nothing(verb):
    result = verb("select", "--count=10")
    assert len(set(result["images"])) == 10 and all(int(n) % 5 != 1 for n in result["images"])
    with pytest.raises(SystemExit, match="may hold labels"):
        verb("select")
    with pytest.raises(SystemExit, match="Cannot pick 401 of 400"):
        verb("select", "--count=401", "--output=other.csv")
    picked, random = verb("probe", "--shots=10", "--picked"), verb("probe", "--shots=10")
    assert picked["picked"] and picked["error_deg"] != random["error_deg"]


@pytest.mark.usefixtures("detector")
def test_select_names_frames_of_videos_and_shows_them(verb, tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 1)  # The stand-in lives in this process.
    write_video(tmp_path / "ada" / "clip.mp4", [1] * 12)
    for name in ("a.png", "b.png"):
        Image.fromarray(photo()).save(tmp_path / "ada" / name)
    cli.main(["build", "folder", "--source=ada", "--size=32", "--detect", "--data_dir=records"])
    flags = ["--dataset=folder", "--data_dir=records"]
    picked = verb("select", *flags, "--count=14", "--output=ada/to_label.csv")
    with open("ada/to_label.csv", encoding="utf-8-sig", newline="") as file:
        rows = [(row["image"], row["frame"]) for row in csv.DictReader(file)]
    assert {*rows} == {("a.png", ""), ("b.png", ""), *(("clip.mp4", str(n)) for n in range(12))}
    assert Image.open(f"{picked['pictures']}/014.jpg").size == (320, 240)
    table = tmp_path / "ada" / "to_label.csv"
    table.write_text(table.read_text("utf-8").replace(",,\n", ",3,4\n"), "utf-8")
    cli.main(["build", "folder", "--source=ada", "--size=32", "--detect", "--data_dir=records"])
    assert Dataset("folder", "records").index["has_gaze"].tolist() == [True] * 14


def test_selects_table_is_a_labels_csv(verb, data_dir, tmp_path):
    for row, face in enumerate(Dataset("synthetic", data_dir).images(range(20))):
        (tmp_path / "faces").mkdir(exist_ok=True)
        Image.fromarray(face).save(tmp_path / "faces" / f"={row}, é.png")
    build, where = ["build", "folder", "--source=faces", "--size=32"], "--data_dir=records"
    cli.main([*build, where])
    first = verb("select", "--dataset=folder", where, "--count=5")["images"]
    with open("to_label.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["image"] for row in csv.DictReader(file)] == [f"./{name}" for name in first]
    filled = (tmp_path / "to_label.csv").read_text("utf-8").replace('",,', '",1,2')
    (tmp_path / "faces" / "labels.csv").write_text(filled, "utf-8")
    cli.main([*build, where])
    assert verb("fit", "--dataset=folder", where)["labels"] == 5
    rest = verb("select", "--dataset=folder", where, "--count=15", "--output=more.csv")["images"]
    assert len({*first, *rest}) == 20


@pytest.mark.parametrize("seed", range(3))
def test_calibration_is_a_gaussian_processes_mean(seed):
    rng = np.random.default_rng(seed)
    predicted, later = rng.uniform(-0.5, 0.5, (2, 5 + 2 * seed, 2))
    gaze = 1.1 * predicted + rng.normal(0.05, 0.03, predicted.shape)
    corrected = Calibration.fit(predicted, gaze)(later)
    for axis in (0, 1):
        seen, new = np.sin(predicted[:, axis]), np.sin(later[:, axis])
        among = 0.3 + 15 * np.outer(seen, seen) + np.eye(len(seen))
        weights = np.linalg.solve(among, (gaze - predicted)[:, axis])
        expected = later[:, axis] + (0.3 + 15 * np.outer(new, seen)) @ weights
        np.testing.assert_allclose(corrected[:, axis], expected, atol=1e-7)


def test_calibration_takes_the_short_way_round():
    predicted = np.c_[np.linspace(-0.5, 0.5, 200), np.full(200, 3.1)]
    gaze = predicted * [1, -1]
    assert geometry.angular_error(Calibration.fit(predicted, gaze)(predicted), gaze).max() < 0.5


@pytest.mark.parametrize("slip", ["one point", "a small patch", "a stray label"])
def test_poor_samples_never_make_a_calibration_much_worse(slip):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(50):
        bias, point = rng.normal(0, 0.03, 2), rng.uniform(-0.25, 0.25, 2)
        later, gaze = rng.uniform(-0.25, 0.25, (2, 150, 2))
        if slip == "a stray label":
            gaze = gaze[:5]
        else:
            gaze = point + gaze * (0.15 if slip == "a small patch" else 0)
            bias_there = rng.normal(0, 0.03, 2)
        predicted = gaze + bias + rng.normal(0, 0.03, gaze.shape)
        if slip == "a stray label":
            gaze[0, 1] += 1
        else:
            predicted += bias_there
        answers = later + bias + rng.normal(0, 0.04, later.shape)
        corrected = Calibration.fit(predicted, gaze)(answers)
        ratios.append(
            np.divide(*(geometry.angular_error(a, later).mean() for a in (corrected, answers)))
        )
    assert np.mean(ratios) < 1.1 and np.max(ratios) < 1.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g * [1, -1], "yaw were negated"),
        (lambda g: g * [-1, 1], "pitch were negated"),
        (lambda g: -g, "both negated"),
        (lambda g: g[:, ::-1], "swapped"),
        (lambda g: g + 0.6, "too far"),
    ],
)
def test_samples_in_another_convention_are_refused(change, message):
    gaze = np.radians([[v, h] for v in (-10, 0, 10) for h in (-15, 0, 15)])
    predicted = gaze + np.random.default_rng(0).normal(0.02, 0.04, gaze.shape)
    check_samples(predicted, gaze)
    with pytest.raises(GazeError, match=message):
        check_samples(predicted, change(gaze))


def test_calibrate_scores_unseen_images_of_unseen_people(verb):
    result = verb("calibrate", "--shots=50", "--draws=200")
    rows = result["calibration"]
    assert [row["samples"] for row in rows] == list(range(10))
    assert result["calibrated_subjects"] == result["test_subjects"]
    assert rows[0]["error_deg"] == pytest.approx(result["error_deg"], rel=0.04)
    # This encoder knows next to nothing, so only a leak of the scored labels could gain much.
    assert rows[9]["error_deg"] > 0.9 * rows[0]["error_deg"]


def test_a_calibrated_model_learns_a_bias_and_leaves_the_original(pretrained, data_dir):
    model = gazejax.load(pretrained[0])
    faces = np.stack(Dataset("synthetic", data_dir).images(range(64)))
    before = model.predict(faces)
    own = model.calibrated(faces[:48], before[:48] + np.array([0.05, -0.06]))
    np.testing.assert_allclose((own.predict(faces) - before).mean(0), [0.05, -0.06], atol=0.02)
    np.testing.assert_array_equal(model.predict(faces), before)
    np.testing.assert_allclose(own.calibrated(faces, before).predict(faces), before, atol=1e-6)
    with pytest.raises(GazeError, match="radians"):
        model.calibrated(faces[:1], [[10, 20]])
    with pytest.raises(GazeError, match="each of 1 or more"):
        model.calibrated(faces[:2], [[0, 0]])


@pytest.mark.usefixtures("detector")
@pytest.mark.parametrize("how", [["--cropped"], []], ids=["cropped", "detected"])
def test_predict_calibrates_on_a_persons_folder(how, pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ada").mkdir()
    Image.fromarray(photo()).save("ada/0.bmp")

    def yaw(*flags):
        """As a label has it: off the camera's axis, the lens is 8.5 degrees to image left."""
        (row,) = predict(pretrained[0], "ada/0.bmp", *how, *flags)
        angles = geometry.vector_to_angles([float(row[f"gaze_{axis}"]) for axis in "xyz"])
        return np.degrees(angles) - [0, 0 if how else 8.5]

    pitch, before = yaw()
    label = f"0.BMP;{pitch:.0f};{before + 6:.1f}".replace(".", ",").replace(",BMP", ".BMP")
    table = ["Calibration of Ada", "", "Image;Pitch_deg;Yaw_deg", label]
    (tmp_path / "ada" / "Labels.csv").write_text("\n".join(table))
    # One sample corrects 0.3 / 1.3 of its error.
    assert yaw("--person=ada")[1] - before == pytest.approx(6 * 0.3 / 1.3, abs=0.2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "a labels.csv"),
        ("image,pitch_deg,yaw_deg\na.png,,", "gives no picture"),
        ("image,pitch_deg,yaw_deg\n../c.png,1,2", "leads out of"),
        ("image,subject,pitch_deg,yaw_deg\na.png,ada,1,2\nb.png,ben,1,2", "several subjects"),
    ],
)
def test_a_folder_that_cannot_calibrate_is_refused(table, message, tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    if table:
        (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(GazeError, match=message):
        personal.read_samples(tmp_path)
