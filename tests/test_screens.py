"""Targets on a screen, and labels for frames and spans of videos."""

import csv

import numpy as np
import pytest
import scipy.io
from PIL import Image
from test_predict import CAMERA, NORMALISED, Spy, photo, projected, write_video

from data_builders import face_renderer, label_signs
from data_builders.base import Options
from data_builders.build import build
from gazejax import cli, geometry
from gazejax.data import label_tables, moments
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.faces import landmarks
from gazejax.faces.screen import Screen
from gazejax.inference.estimator import Estimator
from gazejax.media import tables

SCREEN = Screen((400, 300), (1600, 1200))
TIMES = np.arange(100) / 10


def test_a_point_and_its_direction_undo_each_other():
    rng = np.random.default_rng(0)
    for _ in range(100):
        screen = Screen((400, 300), None, tuple(rng.uniform(-50, 400, 2)), rng.uniform(-30, 30))
        eyes, points = rng.uniform([-200, -200, 400], [200, 200, 900]), rng.uniform(0, 300, (5, 2))
        directions = screen.direction(eyes, points)
        np.testing.assert_allclose(screen.point(eyes, directions), points, atol=1e-6)
        assert np.isnan(screen.point(eyes, -directions)).all()


def test_a_rendered_face_looks_at_its_target():
    person, irises = face_renderer.Person.random(np.random.default_rng(0)), {}
    middle = person.eye_corners().mean(0) + np.array([0, 0, face_renderer.CAMERA_DISTANCE])
    for x, y in [(50, 20), (350, 20), (50, 280)]:
        gaze = geometry.vector_to_angles(SCREEN.direction(middle, [x, y]))
        # The camera is at the top centre, and the viewer's right is image left.
        across, down = x - 200 + middle[0], y - middle[1]
        expected = [-np.arctan2(down, np.hypot(across, middle[2])), np.arctan2(across, middle[2])]
        np.testing.assert_allclose(gaze, expected, atol=1e-9)
        light = np.array([0, 0, -1.0])
        scene = face_renderer.Scene(gaze, np.zeros(2), light, 0.7, np.ones(3), np.ones(3))
        corners = face_renderer.project(person.eye_corners(), scene.head_pose, 256)
        irises[x, y] = label_signs.iris_offset(face_renderer.render(person, scene, 256), corners)
    assert irises[350, 20][1] > irises[50, 20][1] + 0.1 and irises[50, 280][0] < irises[50, 20][0]


@pytest.fixture
def seated(monkeypatch):
    """A mean face whose eyes are at this place, for the stand-in detector."""
    seen = projected(geometry.MPII_FACE, np.eye(3), [40, 52.9, 500])
    monkeypatch.setattr(landmarks, "detector", lambda: lambda image: [seen])
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 1)
    return np.array([40, 30, 500])


@pytest.mark.parametrize("columns", ["target_x_px,target_y_px", "Dot X (mm),Dot Y (mm)"])
def test_a_target_becomes_an_angle_and_a_prediction_the_target(columns, seated, tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.png")
    cells = "1200,800" if "px" in columns else "300,200"
    (tmp_path / "labels.csv").write_text(f"image,{columns}\na.png,{cells}\n")
    build("folder", tmp_path, tmp_path / ".data", Options(size=32, detect=True, screen=SCREEN))
    index = Dataset("folder", tmp_path / ".data").index
    vector = geometry.angles_to_vector(index["gaze"][0]) @ index["to_crop"][0]
    expected = np.array([-100, 200, 0]) - seated
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-3)
    model = Spy(NORMALISED, index["gaze"][0])
    (gaze,) = Estimator(model, landmarks.detector(), CAMERA, screen=SCREEN)(photo())
    np.testing.assert_allclose([*gaze.screen_mm, *gaze.screen_px], [300, 200, 1200, 800], atol=0.1)


@pytest.mark.parametrize(
    ("screen", "message"),
    [
        (None, "give --screen_mm"),
        (Screen((400, 300)), "give --screen_px"),
        (Screen((400, 300), (800, 600)), "outside the screen"),
    ],
)
def test_a_target_without_its_screen_is_refused(screen, message, seated, tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("image,target_x_px,target_y_px\na.png,1200,800\n")
    with pytest.raises(GazeError, match=message):
        build("folder", tmp_path, tmp_path / ".data", Options(detect=True, screen=screen))


@pytest.mark.usefixtures("face_models")
def test_mpiis_annotated_target(real_data, tmp_path, monkeypatch):
    person = real_data / "mpiifacegaze" / "p00"
    fields = np.array((person / "p00.txt").read_text().split()[1:27], float)
    head, centre, target = fields[14:17], fields[20:23], fields[23:26]
    # The release's screen files are not at hand, so this screen is laid through the 3D target.
    tilt, down = np.degrees(np.arctan2(target[2], target[1])), np.hypot(*target[1:])
    source = tmp_path / "ada"
    source.mkdir()
    (source / "a.jpg").write_bytes((person / "day01" / "0005.jpg").read_bytes())
    (source / "labels.csv").write_text(
        f"image,target_x_mm,target_y_mm\na.jpg,{150 - target[0]},{down}"
    )
    flags = [
        "--screen_mm=300x190",
        f"--camera_tilt={tilt}",
        f"--camera={person}/Calibration/Camera.mat",
    ]
    cli.main(
        ["build", "folder", f"--source={source}", "--detect", f"--data_dir={tmp_path}", *flags]
    )
    index = Dataset("folder", tmp_path).index
    ours = geometry.angles_to_vector(index["gaze"][0]) @ index["to_crop"][0]
    rotation = scipy.spatial.transform.Rotation.from_rotvec(head).as_matrix()
    annotated = target - (centre - rotation @ geometry.MPII_FACE.centre)
    assert geometry.angular_error(*geometry.vector_to_angles([ours, annotated])) < 1.5

    monkeypatch.chdir(tmp_path)
    misses = []
    for calibration in ([], ["--person=ada"]):
        cli.main(["predict", "ada/a.jpg", "--no_overlays", *calibration, *flags])
        with open("predictions/predictions.csv") as file:
            (row,) = csv.DictReader(file)
        point = [float(row[f"screen_{axis}_mm"]) for axis in "xy"]
        misses.append(np.linalg.norm(np.subtract(point, [150 - target[0], down])))
    # One sample corrects about a quarter of its own error.
    assert misses[1] < 0.85 * misses[0] and misses[0] < 130


def frames_of(table, tmp_path):
    (tmp_path / "labels.csv").write_text(table)
    rows = label_tables.read(tmp_path, ["a.mp4"])["a.mp4"].moments
    found = moments.by_frame(rows, TIMES, moments.sampled(TIMES, 2), "a.mp4")
    return {frame: labels[0].values["target_x_px"] for frame, labels in found.items()}


@pytest.mark.parametrize(
    "table",
    [
        "video,start_s,end_s,{}\na.mp4,1,2.6,7,0\na.mp4,2.6,3.4,8,0\na.mp4,3.4,3.6,9,0",
        "image,Start (ms),End (ms),{}\na.mp4,2600,3400,8,0\n"
        "a.mp4,1000,2000,7,0\na.mp4,2000,2600,7,0",
        "image,start_frame,end_frame,{}\na.mp4,10,25,7,0\na.mp4,26,33,8,0",
        "video,frame,{}\n" + "".join(f"a.mp4,{n},{7 + (n > 25)},0\n" for n in [*range(10, 35)]),
    ],
    ids=["seconds", "milliseconds", "frames", "a row for each frame"],
)
def test_a_log_labels_the_frames_after_the_eyes_have_settled(table, tmp_path):
    labelled = frames_of(table.format("target_x_px,target_y_px"), tmp_path)
    # The second target has no sampled frame of its own, and gets one.
    assert [labelled.pop(frame) for frame in (15, 20)] == [7, 7] and labelled.pop(25, 7) == 7
    assert list(labelled.values()) == [8] and 31 <= min(labelled) <= 33


def test_a_time_names_the_frame_that_is_showing(tmp_path):
    table = "image,time_s,target_x_px,target_y_px\na.mp4,0,1,0\na.mp4,3.27,2,0\na.mp4,5.1,3,0"
    assert frames_of(table, tmp_path) == {0: 1, 32: 2, 51: 3}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("time,{}\na.mp4,3,1,1", "unit of time is not stated"),
        ("time_s,{}\na.mp4,3000,1,1", "check the unit"),
        ("frame,{}\na.mp4,100,1,1", "they run from 0 to 99"),
        ("start_s,end_s,{}\na.mp4,0,3,1,1\na.mp4,1,4,2,2", "say different things of frame"),
        ("start_s,{}\na.mp4,3,1,1", "no number for end"),
    ],
)
def test_times_that_cannot_be_right_are_refused(rows, message, tmp_path):
    with pytest.raises(GazeError, match=message):
        frames_of("image," + rows.format("target_x_px,target_y_px"), tmp_path)


@pytest.mark.parametrize(
    ("times", "targets", "read_as"),
    [
        (("500", "12,500"), ("100", "1820"), None),
        (("500", "12500"), ("100", "1.820"), None),
        (("500", "12500"), ("100.5", "1,820"), None),
        (("500,25", "12,500"), ("960,000", "1,820"), (0.0125, 1.82)),
        (("500", "12500"), ("100", "1820"), (12.5, 1820)),
    ],
)
def test_thousands_are_never_read_as_a_fraction(times, targets, read_as, tmp_path):
    rows = [f"a.mp4;{time};{x};5" for time, x in zip(times, targets, strict=True)]
    (tmp_path / "labels.csv").write_text(
        "\n".join(["video;time_ms;target_x_px;target_y_px", *rows])
    )
    if read_as is None:
        with pytest.raises(GazeError, match=r"line 3 .* thousands"):
            label_tables.read(tmp_path, ["a.mp4"])
    else:
        last = label_tables.read(tmp_path, ["a.mp4"])["a.mp4"].moments[-1].values
        assert (last["time"], last["target_x_px"]) == pytest.approx(read_as)


def test_a_cell_that_says_image_is_no_header(tmp_path):
    (tmp_path / "t.csv").write_text("image,kind,n\na.jpg,image,1\nb.mp4,video,2\n")
    assert [
        row.cells["n"] for row in tables.read_table(tmp_path / "t.csv", "image", "video")[1]
    ] == ["1", "2"]


def test_adding_labels_detects_only_the_frames_that_are_new(seated, tmp_path, monkeypatch):
    calls, detect = [], landmarks.detector()
    monkeypatch.setattr(
        landmarks, "detector", lambda: lambda image: calls.append(1) or detect(image)
    )
    write_video(tmp_path / "P01_day1.mp4", [1] * 12)
    Image.fromarray(photo()).save(tmp_path / "p02_day1.png")
    options = Options(size=32, detect=True, fps=2, screen=SCREEN, subject_pattern=r"(P\d+)_")
    build("folder", tmp_path, tmp_path / ".data", options)
    assert len(calls) == 5
    table = "image,frame,target_x_mm,target_y_mm\nP01_day1.mp4,3,9,9\nP01_day1.mp4,10,50,9\n"
    (tmp_path / "labels.csv").write_text(table + "p02_day1.png,,20,20")
    found = build("folder", tmp_path, tmp_path / ".data", options)["found"]
    assert len(calls) == 6
    assert found == {"P01": {"images": 5, "labels": 2}, "p02": {"images": 1, "labels": 1}}
