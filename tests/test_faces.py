"""The real face models on real pictures: what is found, and which rows can be trusted."""

import csv
import functools
import http.server
import itertools
import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
from conftest import SHARED_MODELS
from test_predict import Spy

from benchmarks import geometric as benchmark
from gazejax import cli, geometry
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.faces import landmarks, model_files
from gazejax.faces.camera import Camera
from gazejax.inference.estimator import Estimator
from gazejax.inference.stream import Stream
from gazejax.media import crop_kinds, images, video

pytestmark = pytest.mark.usefixtures("face_models")
PHOTO = "mpiifacegaze/p00/day01/0005.jpg"


@pytest.fixture(scope="module")
def estimate(face_models):
    return Estimator(None, landmarks.detector())


@pytest.fixture(scope="module")
def photo(real_data):
    return images.read_image(real_data / PHOTO)


def posed(real_data, tilt, pan):
    return list(
        map(images.read_image, sorted(real_data.glob(f"pointing04/*/*[0-9]{tilt:+}{pan:+}.jpg")))
    )


def degrees_between(a, b):
    return np.degrees(np.arccos(np.clip(a @ b / np.linalg.norm(a) / np.linalg.norm(b), -1, 1)))


def test_one_command_with_no_model_finds_blinks_and_tilted_faces(real_data, tmp_path):
    code = "import sys; from gazejax import cli; cli.main(); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", code, "predict", real_data / "clips"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "about 7 degrees" in done.stdout, done.stderr
    with (tmp_path / "predictions" / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    one, two = ([r for r in rows if name in r["file"]] for name in ("one_person", "two_people"))
    assert [r["status"] for r in one[60:]] == ["eyes_closed"] * 2
    assert all(r["box_x"] and not (r["pitch_deg"] or r["gaze_x"]) for r in one[60:])
    assert [r["status"] for r in one[:59]] == ["ok"] * 59 and {r["face"] for r in one} == {"0"}
    assert [r["face"] for r in two] == ["0", "1"] * 56
    assert all(int(a["box_x"]) < int(b["box_x"]) for a, b in zip(two[::2], two[1::2], strict=True))
    raw, smooth = (
        np.array([float(r[f"{kind}yaw_deg"]) for r in one[:59]]) for kind in ("", "smooth_")
    )
    assert np.abs(np.diff(smooth)).mean() < 0.5 * np.abs(np.diff(raw)).mean()


def test_a_blink_is_known_in_a_still_picture(estimate, real_data):
    frames = list(video.frames(real_data / "clips" / "one_person.mp4"))
    assert [estimate(frames[n].image)[0].status for n in (30, 60, 61)] == [
        "ok",
        *["eyes_closed"] * 2,
    ]


@pytest.mark.parametrize("columns", [slice(570, 790), slice(570, 670)], ids=["both", "one"])
@pytest.mark.parametrize("paint", [0, 128, 255, "skin"])
def test_eyes_that_are_painted_over_are_hidden(paint, columns, estimate, photo):
    painted = photo.copy()
    painted[340:392, columns] = photo[420, 610] if paint == "skin" else paint
    (gaze,) = estimate(painted)
    assert gaze.status == "eyes_hidden" and np.isnan(gaze.angles).all()


@pytest.mark.parametrize("kept", [slice(640, None), slice(0, 718)])
def test_an_eye_outside_the_picture_is_hidden(kept, estimate, photo):
    assert [gaze.status for gaze in estimate(photo[:, kept])] == ["eyes_hidden"]


def test_the_gaze_follows_a_turned_head_and_a_profile_is_never_eye_contact(estimate, real_data):
    for tilt, pan in [(0, -60), (0, -30), (0, 15), (0, 30), (0, 45), (0, 60), (30, 0), (-30, 0)]:
        gazes = [gaze for image in posed(real_data, tilt, pan) for gaze in estimate(image)]
        angles = np.degrees([gaze.angles for gaze in gazes if gaze.status == "ok"])
        assert len(gazes) == 15 and (abs(pan) == 60 or len(angles) >= 8), (tilt, pan)
        if abs(pan) == 60:
            assert all(yaw / pan > 0.3 for _, yaw in angles)
        else:
            assert np.median(angles[:, 1]) == pytest.approx(pan, abs=7 + 0.1 * abs(pan))
            assert not tilt or np.median(angles[:, 0]) / tilt > 0.25


def test_a_model_answers_only_within_what_it_was_fitted_on(real_data):
    seen = {
        "gaze_range": [[-0.17, -0.26], [0.17, 0.26]],
        "head_pose_range": [[0, -0.52], [0, 0.52]],
    }
    estimator = Estimator(Spy(crop_kinds.Band(size=128, **seen)), landmarks.detector())
    statuses = {pan: [estimator(i)[0].status for i in posed(real_data, 0, pan)] for pan in (0, 60)}
    assert statuses[0].count("ok") >= 14 and "ok" not in statuses[60]
    assert statuses[60].count("out_of_range") >= 14
    estimator.model.angles = (0, 0.8)
    assert estimator(posed(real_data, 0, 0)[0])[0].status == "out_of_range"


@pytest.mark.parametrize("degrees", [-25, -15, 15, 25])
def test_a_turned_photo_gives_the_turned_vector(degrees, estimate, photo):
    matrix = cv2.getRotationMatrix2D((639.5, 359.5), degrees, 1)
    (upright,), (turned,) = estimate(photo), estimate(cv2.warpAffine(photo, matrix, (1280, 720)))
    expected = np.append(matrix[:, :2] @ upright.vector[:2], upright.vector[2])
    assert degrees_between(turned.vector, expected) < 3
    assert np.degrees(upright.head_pose[2] - turned.head_pose[2]) == pytest.approx(degrees, abs=2)


def test_a_small_face_in_a_large_picture_and_one_that_fills_it(estimate, photo):
    cut_out = cv2.resize(
        photo[130:680, 430:930], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
    )
    large = np.full((2160, 3840, 3), 90, np.uint8)
    large[300:575, 2900:3150] = cut_out
    (small,), (alone,) = estimate(large), estimate(cut_out)
    assert geometry.angular_error(small.angles, alone.angles) < 3
    (filling,) = estimate(cv2.resize(photo[250:600, 520:840], None, fx=6, fy=6))
    assert filling.status == "ok"


def test_frontal_heads_read_as_frontal_and_a_mirror_negates_yaw(estimate, real_data):
    frontal = posed(real_data, 0, 0)
    poses, mirrored = (
        np.degrees([estimate(np.ascontiguousarray(i[:, ::step]))[0].head_pose for i in frontal])
        for step in (1, -1)
    )
    assert np.abs(np.median(poses, 0)).max() < 3
    assert np.abs(np.median(poses[:, 1] + mirrored[:, 1])) < 2.5


def test_the_origin_and_the_gaze_are_near_the_annotations(photo, real_data):
    camera = Camera.read(real_data / "mpiifacegaze/p00/Calibration/Camera.mat")
    (gaze,) = Estimator(None, landmarks.detector(), camera)(photo)
    np.testing.assert_allclose(gaze.origin[:2], [28, 23], atol=5)
    assert gaze.origin[2] == pytest.approx(525, rel=0.05)
    assert degrees_between(gaze.vector, np.subtract([11, 167, -28], [28, 23, 525])) < 10


def test_the_geometric_estimator_on_people_outside_its_fold(real_data):
    subjects, *measured = benchmark.measure_all(real_data / "columbia_eyepair", every=11)
    assert benchmark.errors(*measured)[subjects % 5 != 1].mean() < 7.6


@pytest.fixture(scope="module")
def two_faces(real_data):
    return [image[40:270, 90:290] for image in posed(real_data, 0, 0)[1:3]]


def scene(faces, lefts):
    image = np.full((300, 900, 3), 200, np.uint8)
    for face, left in zip(faces, lefts, strict=True):
        if left is not None:
            image[30:260, left : left + 200] = face
    return image


def test_numbers_outlast_misses(estimate, two_faces):
    stream, places = Stream(estimate), [(50, 600), (50, 600), (None, 600), (50, 600)]
    places += [(None, None)] * 20 + [(None, 600), (50, 600)]
    numbers = [
        [g.number for g in stream(scene(two_faces, p), n / 10)] for n, p in enumerate(places)
    ]
    assert numbers[:4] == [[0, 1], [0, 1], [1], [0, 1]] and numbers[-2] == [1]
    assert [g.number for g in stream(scene(two_faces, (50, 600)), 3.2)] == [0, 1]


@pytest.mark.parametrize("step", [12, 35])
def test_numbers_outlast_a_crossing(step, estimate, two_faces):
    frames = ((scene(two_faces, (x, 700 - x)), n / 25) for n, x in enumerate(range(0, 700, step)))
    found = [gazes for _, _, gazes in Stream(estimate).in_batches(frames)]
    assert {gaze.number for gaze in itertools.chain(*found)} == {0, 1}
    assert found[0][0].box[0] < found[0][1].box[0] and found[-1][0].box[0] > found[-1][1].box[0]


def test_a_build_leaves_out_blinks(real_data, tmp_path, capsys):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "a.mp4").symlink_to(real_data / "clips" / "one_person.mp4")
    (tmp_path / "clips" / "notes.doc").touch()
    cli.main(
        ["build", "folder/band", f"--source={tmp_path}/clips", "--fps=3", f"--data_dir={tmp_path}"]
    )
    dataset = Dataset("folder/band", tmp_path)
    assert dataset.sources(range(len(dataset))) == [f"a.mp4 frame {n}" for n in range(0, 60, 4)]
    assert np.abs(np.degrees(dataset.index["head_pose"])).mean() < 10
    assert "notes.doc" in capsys.readouterr().err


def test_models_are_fetched_once_and_by_checksum(tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SHARED_MODELS)
    name, checksum = model_files.DETECTOR, model_files.SOURCES[model_files.DETECTOR][1]
    monkeypatch.setenv("GAZEJAX_FACE_MODELS", str(tmp_path))
    with pytest.raises(GazeError, match="does not exist"):
        model_files.path(name)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(model_files, "SOURCES", {name: (address, "0" * 64)})
        monkeypatch.setattr(model_files.pooch, "os_cache", lambda _: tmp_path)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("GAZEJAX_FACE_MODELS")
        with pytest.raises(GazeError, match=r"(?s)SHA256.*set GAZEJAX_FACE_MODELS"):
            model_files.path(name)
        model_files.SOURCES[name] = (address, checksum)
        fetched = model_files.path(name)
        server.shutdown()
    assert model_files.path(name) == fetched == str(tmp_path / "face_models" / name)
