"""However a user names, nests, copies or rebuilds their folders, no person is on both sides."""

import json
import shutil

import numpy as np
import pytest
from conftest import tiny_flags
from PIL import Image

import gazejax
from data_builders import folder_subjects
from data_builders.base import Options
from data_builders.build import build
from data_builders.synthetic import PEOPLE, render_record
from gazejax import cli, geometry
from gazejax.config import defaults
from gazejax.data import people, splits
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.runs.workdir import Workdir

NAMES = ("ada", "ben", "cy", "dee", "eve", "flo")
HEADER = "image,pitch_deg,yaw_deg," + ",".join(f"corner{n}_{a}" for n in "1234" for a in "xy")


def write_people(source, folders, count=20, size=32, change=lambda gaze: gaze):
    """Renders person number n into each folder of {folder: n}, with a table of labels."""
    lines = [HEADER]
    for folder, person in folders.items():
        (source / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            record = render_record(person + PEOPLE * number, size)
            Image.fromarray(record.face).save(source / folder / f"{number}.png")
            cells = [*np.degrees(change(record.gaze)), *record.eye_corners.ravel()]
            lines.append(",".join([f"{folder}/{number}.png", *map(str, cells)]))
    (source / "labels.csv").write_text("\n".join(lines))


def groups(folders):
    """The folders that a split keeps together, as sets."""
    subjects = folder_subjects.assign([f"{folder}/1.png" for folder in folders], {})
    together = people.together(np.array([*subjects.values()]), np.zeros((len(folders), 2)), True)
    first = {subject: group[0] for group in together for subject in group}
    person = {name[:-6]: first.get(subject, subject) for name, subject in subjects.items()}
    return sorted({" | ".join(f for f in folders if person[f] == p) for p in person.values()})


@pytest.mark.parametrize(
    "expected",
    [
        ["day1/ada | day2/ada", "day1/ben | day2/ben"],
        ["ada/Session 1 | ada/2024-05-06", "ben/Session 1"],
        ["study/train/ada", "study/test/ben | study/val/Ben"],
        ["ada_session1 | ada_session2", "ben_session1 | ben-session-2"],
        ["ada | ada copy | Ada (2) | Copy of ada", "ben"],
        ["ada1 | ada2", "ben1 | ben2", "cy1 | cy2"],
        ["José | jose_b", "cy | cy_kitchen"],
        ["ada_kitchen | ada_office", "ben", "cy"],
        ["ada | ada_kitchen"],
        ["AdaDay1 | AdaDay2", "BenDay1"],
        ["2023_ada | 2024_ada", "2024_ben"],
        ["2024_ada", "2024_ben", "2024_cy"],
        ["p01_s1 | p01_s2", "p02_s1 | p02_s2"],
        ["P1 | p01", "p10", "p2"],
        ["001_ada | 003_ada", "002_ben"],
        ["control_1", "control_2", "patient_1", "patient_2"],
        ["proband01", "proband02", "proband03"],
        ["0001", "0002", "2001"],
        ["monday | tuesday"],
    ],
    ids=lambda expected: expected[0],
)
def test_a_persons_folders_stay_together_and_others_apart(expected):
    assert groups(" | ".join(expected).split(" | ")) == sorted(expected)


def test_folders_that_could_be_read_two_ways_are_refused_until_the_user_says():
    names = [f"{place}/{who}/1.png" for place in ("york", "bath") for who in ("ada", "ben")]
    with pytest.raises(GazeError, match="either folder could be the person's"):
        folder_subjects.assign(names, {})
    assert list(folder_subjects.assign(names, {}, level=2).values()) == ["ada", "ben"] * 2


@pytest.mark.parametrize("folder", ["ada/", ""])
@pytest.mark.parametrize("typed", ["ada.", " Ada", "adda", "aad"])
def test_a_mistyped_subject_is_never_a_person(typed, folder):
    stated = {f"{folder}{n}.png": "ada" for n in range(9)} | {f"{folder}9.png": typed}
    stated |= {f"{folder and 'ben/'}b{n}.png": "ben" for n in range(9)}
    if people.spelling(typed) == "ada":
        assert set(folder_subjects.assign([*stated], stated).values()) == {"ada", "ben"}
    else:
        with pytest.raises(GazeError, match=f"the subject '{typed}', among those of 'ada'"):
            folder_subjects.assign([*stated], stated)


@pytest.mark.parametrize("folders", [["2024_ada", "2024_ben", "2024_cy"], ["10", "20", "30"]])
def test_numbers_that_tell_no_one_apart_still_give_a_fold(folders, tmp_path):
    write_people(tmp_path / "faces", {folder: n for n, folder in enumerate(folders)}, count=2)
    build("folder", tmp_path / "faces", tmp_path, Options(size=32))
    dataset = Dataset("folder", tmp_path)
    assert dataset.subjects(splits.split(dataset, defaults.data_for("folder")).test) == folders[1:2]


def test_a_copy_under_any_name_is_held_out_with_its_original_and_outputs_are_no_people(
    tmp_path, capsys, monkeypatch
):
    write_people(tmp_path, {"ada": 0, "ben": 1, "cy": 2, "zed": 1}, count=3)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        cli.main(["build", "folder", "--source=.", "--size=32", "--data_dir=.data"])
        cli.main(["inspect", "folder", "--data_dir=.data"])
        (tmp_path / "predictions").mkdir(exist_ok=True)
        shutil.copy("ben/0.png", "predictions/0.gaze.png")
        shutil.copy("ben/0.png", "loose.png")
    printed = capsys.readouterr().out
    assert "        3         3  ada" in printed and "one person's: ben, zed" in printed
    dataset = Dataset("folder", tmp_path / ".data")
    assert dataset.subjects(splits.split(dataset, defaults.data_for("folder")).test) == [
        "ben",
        "zed",
    ]
    assert len(dataset) == 12
    # Records that were built without fingerprints give the same.
    del dataset.index["fingerprints"], dataset.together
    assert dataset.together == [["ben", "zed"]]


@pytest.mark.parametrize("size", [32, 64])
def test_a_runs_own_people_are_known_in_other_records(size, pretrained, data_dir, tmp_path):
    for name, first in {"ada": 0, "ben": 2}.items():
        (tmp_path / "faces" / name).mkdir(parents=True)
        for number, face in enumerate(Dataset("synthetic", data_dir).images(range(first, 500, 50))):
            Image.fromarray(face).save(tmp_path / "faces" / name / f"{number}.png")
    (tmp_path / "faces" / "labels.csv").write_text("image,pitch_deg,yaw_deg\nben/0.png,5,5")
    build("folder", tmp_path / "faces", tmp_path, Options(size=size))
    with pytest.raises(SystemExit, match="has seen pictures of ben, under another name"):
        cli.main(
            ["probe", f"--workdir={pretrained[0]}", "--dataset=folder", f"--data_dir={tmp_path}"]
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda gaze: gaze * [1, -1], "yaw runs against the irises"),
        (lambda gaze: gaze * [-1, 1], "pitch runs against the irises"),
        (lambda gaze: gaze[::-1], "seem to be swapped"),
    ],
)
def test_labels_in_another_convention_are_refused(change, message, tmp_path):
    write_people(tmp_path / "faces", {n: i for i, n in enumerate(NAMES)}, 15, 64, change)
    with pytest.raises(GazeError, match=message):
        build("folder", tmp_path / "faces", tmp_path, Options(size=64))
    build("folder", tmp_path / "faces", tmp_path, Options(size=64, trust_labels=True))


def test_real_irises_follow_their_labels(real_data, tmp_path):
    from data_builders import label_signs

    source = tmp_path / "source"
    for name in ("0001", "0002", "0003"):
        shutil.copytree(real_data / "columbia_eyepair" / name, source / name)
    shutil.copy(real_data / "columbia_eyepair" / "eye_corner_locations.csv", source)
    build("columbia/band", source, tmp_path)
    dataset = Dataset("columbia/band", tmp_path)
    label_signs.check(dataset)
    dataset.index["gaze"] *= -1
    with pytest.raises(GazeError, match=r"pitch runs against.*yaw runs against"):
        label_signs.check(dataset)


class Lab:
    """A folder of six people, its records, and a run on them."""

    def __init__(self, capsys):
        self.capsys, self.folders = capsys, {name: n for n, name in enumerate(NAMES)}

    def __call__(self, *arguments):
        cli.main([*arguments, "--data_dir=data", "--json"])
        return json.loads(self.capsys.readouterr().out.splitlines()[-1])

    def build(self, source, *flags, **how):
        shutil.rmtree(source, ignore_errors=True)
        write_people(source, self.folders, **how)
        return self("build", "folder", f"--source={source}", "--size=32", *flags)

    def train(self, config="simclr_resnet18", workdir="W", **fields):
        flags = tiny_flags(**{"steps": 2, "data__name": "folder"} | fields)
        return self("pretrain", f"--config={config}", f"--workdir={workdir}", "--no_report", *flags)


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lab = Lab(capsys)
    lab.build(tmp_path / "faces")
    assert lab.train()["test_subjects"] == ["ben"]
    return lab


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_run_keeps_its_test_people_when_others_are_added(stored_format, lab, tmp_path):
    if stored_format == 1:
        run = Workdir("W").read_json("run.json")
        del run["test_subjects"], run["first_format"]
        Workdir("W").write_json("run.json", run | {"format_version": 1})
        (tmp_path / "W" / "pictures.npz").unlink()
        assert lab("probe", "--workdir=W", "--shots=50")["test_subjects"] == ["ben"]
    lab.folders |= {"abe": 7}
    lab.build(tmp_path / "faces")
    # Format 1 does not say who was held out, so the newcomer might have been.
    held_out = ["ben"] if stored_format == 2 else ["abe", "ben"]
    assert lab("probe", "--workdir=W", "--shots=50")["test_subjects"] == held_out
    assert lab("fit", "--workdir=W")["labels"] == 20 * (7 - len(held_out))
    assert not any("ben" in name for name in lab("select", "--workdir=W", "--count=90")["images"])
    assert lab.train(workdir="child", init="W")["test_subjects"] == held_out


def test_a_renamed_test_person_stays_held_out(lab, tmp_path):
    lab.folders["zed"] = lab.folders.pop("ben")
    lab.build(tmp_path / "faces")
    assert lab("probe", "--workdir=W", "--shots=50")["test_subjects"] == ["zed"]


def test_other_peoples_records_replace_neither_records_nor_head(lab, tmp_path):
    head = (tmp_path / "W" / "head.json").read_text()
    lab.folders = {name: 10 + n for n, name in enumerate(NAMES)}
    with pytest.raises(SystemExit, match="were built from"):
        lab.build(tmp_path / "others")
    shutil.rmtree(tmp_path / "faces")
    with pytest.raises(SystemExit, match="show other pictures"):
        lab.build(tmp_path / "others")
    lab.build(tmp_path / "others", "--replace")
    with pytest.raises(SystemExit, match="show no one whom"):
        lab("fit", "--workdir=W")
    gazejax.load("W").predict(np.zeros((1, 32, 32, 3), np.uint8))
    assert (tmp_path / "W" / "head.json").read_text() == head


def test_corrected_labels_reach_predictions(lab, tmp_path):
    faces = np.stack(Dataset("folder", "data").images(range(4)))
    before = gazejax.load("W").predict(faces)
    lab.train("supervised_resnet18", "S")
    lab.folders |= {"gus": 8}
    lab.build(tmp_path / "faces")
    gazejax.load("S").predict(faces)
    del lab.folders["gus"]
    lab.build(tmp_path / "faces", change=lambda gaze: gaze + [0, 0.2])  # noqa: RUF005
    after = gazejax.load("W").predict(faces)
    assert geometry.angular_error(after, before + np.array([0, 0.2])).max() < 0.01
    with pytest.raises(GazeError, match=r"100 of the labels .* have since been changed"):
        gazejax.load("S").predict(faces)


def test_an_extended_run_keeps_the_records_that_its_head_was_fitted_on(lab, tmp_path):
    lab.folders = {"gus": 8, "hal": 9}
    lab.build(tmp_path / "others", "--name=other")
    assert lab("fit", "--workdir=W", "--dataset=other")["labels"] == 40
    lab.train(steps=3)
    stored = Workdir("W").read_json("head.json")
    assert (stored["labels"], stored["checkpoint"][:2]) == (40, "3-")
