"""From photos and videos: the crops, the CSV file, and records built the same way."""

import csv
import dataclasses
import json
import shutil

import cv2
import native_formats as native
import numpy as np
import pytest
from PIL import Image

import gazejax
from data_builders import columbia
from data_builders.base import Options
from data_builders.build import build
from gazejax import cli, geometry
from gazejax.data import record
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.faces import crops, landmarks
from gazejax.faces.camera import Camera
from gazejax.inference.estimator import Estimator
from gazejax.media import crop_kinds, images

SHAPE = (240, 320, 3)
CAMERA = Camera.assumed(SHAPE)
NORMALISED = crop_kinds.Normalised.usual(32, geometry.ETH_FACE)


def projected(face, head, centre):
    """68 landmarks, of which those that are read show the model's face in this pose."""
    seen = (face.points - face.centre) @ head.T + centre
    six = (seen @ CAMERA.intrinsics.T)[:, :2] / seen[:, 2:]
    points = np.tile(six.mean(0), (68, 1))
    points[list(face.landmarks)] = six
    return points


LANDMARKS = projected(geometry.ETH_FACE, cv2.Rodrigues(np.array([0, 0, 0.2]))[0], [60, 20, 400])


def photo(faces=1):
    """A texture whose top left pixel tells the stand-in detector how many faces there are."""
    y, x, channel = np.indices(SHAPE)
    image = np.uint8(128 + 100 * np.sin(x / 7 + channel) * np.cos(y / 5))
    image[:16, :16] = 20 + 80 * faces
    return image


def stand_in(image):
    return [LANDMARKS - [120 * n, 0] for n in reversed(range(image[4, 4, 0] // 80))]


@pytest.fixture
def detector(monkeypatch):
    monkeypatch.setattr(landmarks, "detector", lambda: stand_in)


def write_video(path, counts):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 6, SHAPE[1::-1])
    for faces in counts:
        writer.write(photo(faces)[..., ::-1])
    writer.release()


class Spy:
    """A model that keeps what it is shown, and always answers `angles`."""

    def __init__(self, crop, angles=(0.0, 0.0)):
        self.fitted = self.encoder = self
        self.crop, self.angles, self.reads_eyes, self.screen = crop, angles, False, None

    def predict(self, faces):
        self.shown = faces[0]
        return np.array([self.angles])


@pytest.mark.parametrize("face", geometry.FACES.values(), ids=geometry.FACES)
def test_a_heads_pose_is_found_from_its_landmarks(face):
    rng = np.random.default_rng(0)
    for _ in range(50):
        head = cv2.Rodrigues(rng.uniform(-0.5, 0.5, 3))[0]
        centre = rng.uniform([-150, -100, 300], [150, 100, 1200])
        rotation, position = CAMERA.locate(face, projected(face, head, centre))
        np.testing.assert_allclose(rotation, head, atol=1e-3)
        np.testing.assert_allclose(position, centre, atol=0.1)


@pytest.mark.parametrize("recipe", [NORMALISED, crop_kinds.Band(size=128)], ids=["face", "band"])
def test_zero_looks_into_the_lens_and_positive_yaw_to_image_left(recipe):
    (gaze,) = Estimator(Spy(recipe), stand_in)(photo())
    eyes_to_lens = -np.array([60, 5, 400]) / np.linalg.norm([60, 5, 400])
    assert np.degrees(np.arccos(gaze.vector @ eyes_to_lens)) < 2.5
    (gaze,) = Estimator(Spy(recipe, (0, 0.5)), stand_in)(photo())
    assert gaze.heading[0] < -0.4 and gaze.vector[0] < -0.5


@pytest.mark.parametrize("name", ["columbia/band", "columbia", "folder/band", "folder"])
def test_the_builder_and_predict_cut_the_same_crop(name, detector, tmp_path):
    seen = LANDMARKS
    if name == "columbia":  # Its builder knows the head's yaw, from the file's name.
        seen = projected(geometry.ETH_FACE, np.eye(3), [0, 23.7, 400])
    path = tmp_path / "0001_2m_0P_0V_0H.jpg"
    native.save(path, photo())
    cells = ",".join(map(str, seen[landmarks.EYE_CORNERS].ravel()))
    table = f"image,{','.join(columbia.CORNER_COLUMNS)}\n{path.name},{cells}\n"
    (tmp_path / columbia.CORNERS_FILE).write_text(table)
    build(name, tmp_path, tmp_path / ".data", Options(detect=name.startswith("folder") or None))
    dataset = Dataset(name, tmp_path / ".data")
    model = Spy(dataset.crop_of(np.arange(1)))
    Estimator(model, lambda _: [seen])(images.read_image(path))
    stored = record.decode_jpeg(record.encode_jpeg(model.shown))
    assert (
        np.abs(stored - dataset.images([0])[0].astype(int)).mean() < (name == "columbia") / 2 + 1e-9
    )


def test_a_folder_of_photos_and_videos_becomes_records(detector, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 1)  # The stand-in lives in this process.
    for faces in range(3):
        native.save(tmp_path / "ada" / f"{faces}.png", photo(faces))
    write_video(tmp_path / "ben" / "Clip.MP4", [1, 0, 1, 0, 0, 1, 1])
    (tmp_path / "labels.csv").write_text("image,pitch_deg,yaw_deg\nada/1.png,0,20\n")
    build("folder", tmp_path, tmp_path / ".data", Options(size=32, detect=True, fps=3))
    assert "Left out 1 images: they show several faces" in capsys.readouterr().err
    dataset = Dataset("folder", tmp_path / ".data")
    assert dataset.index["subject"].tolist() == ["ada", "ben", "ben", "ben"]
    assert dataset.index["has_eye_corners"].all() and dataset.metadata["skipped"] == 3
    # The crop levels the head, which turns the label. Predicting turns it back.
    assert abs(dataset.index["gaze"][0, 0]) > 0.02
    (gaze,) = Estimator(Spy(NORMALISED, dataset.index["gaze"][0]), stand_in)(photo())
    np.testing.assert_allclose(gaze.heading, [-np.sin(np.radians(20)), 0], atol=1e-5)


def predict(workdir, *arguments):
    cli.main(["predict", f"--workdir={workdir}", *arguments, "--json"])
    with open("predictions/predictions.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_file_gets_a_clear_result(detector, pretrained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, faces in {"=1+1, é.png": 1, "none.png": 0, "two.png": 2, "two.bmp": 2}.items():
        Image.fromarray(photo(faces)).save(name)
    write_video(tmp_path / "sub" / "clip.mp4", [1, 0, 2])
    for name in ("broken.jpg", "broken.mov"):
        (tmp_path / name).write_text("not a picture")
    rows = predict(pretrained[0], ".")
    assert [(r["file"], r["frame"], r["face"], r["status"]) for r in rows] == [
        ("./=1+1, é.png", "", "0", "ok"),
        ("broken.jpg", "", "", "failed"),
        ("broken.mov", "", "", "failed"),
        ("none.png", "", "", "no_face"),
        ("sub/clip.mp4", "0", "0", "ok"),
        ("sub/clip.mp4", "1", "", "no_face"),
        *[("sub/clip.mp4", "2", face, "ok") for face in "01"],
        *[(f"two.{kind}", "", face, "ok") for kind in ("bmp", "png") for face in "01"],
    ]
    printed = capsys.readouterr().out
    assert (
        "Assuming a focal length" in printed and json.loads(printed.splitlines()[-1])["faces"] == 8
    )
    assert (rows[0]["focal_length_px"], rows[6]["time_s"]) == ("320", "0.333")
    model = gazejax.load(pretrained[0])
    face = crops.cut(photo(), LANDMARKS, CAMERA, model.fitted.crop).face
    angles = [float(rows[0][column]) for column in ("pitch_deg", "yaw_deg")]
    np.testing.assert_allclose(angles, np.degrees(model.predict(face[None])[0]), atol=1e-3)
    assert len(list((tmp_path / "predictions").glob("*.jpg"))) == 4
    assert cv2.VideoCapture("predictions/sub/clip.gaze.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    # The overlays of the first run are not read as photos.
    assert predict(pretrained[0], ".", "--no_overlays") == rows
    for arguments, message in {"absent.png": "does not exist", "broken.jpg": "No file"}.items():
        with pytest.raises(SystemExit, match=message):
            predict(pretrained[0], arguments)
    with open("predictions/predictions.csv", encoding="utf-8", newline="") as file:
        assert list(csv.DictReader(file)) == rows


def test_a_calibration_is_read_and_one_for_another_size_refused(tmp_path):
    file = cv2.FileStorage(str(tmp_path / "lens.yml"), cv2.FILE_STORAGE_WRITE)
    file.write("Camera_Matrix", CAMERA.intrinsics)
    file.write("distortion_coefficients", np.array([[0.1, 0, 0, 0, 0]]))
    file.release()
    estimator = Estimator(Spy(NORMALISED), stand_in, Camera.read(tmp_path / "lens.yml"))
    assert estimator.camera(photo()).distortion[0, 0] == 0.1 and estimator(photo())
    with pytest.raises(GazeError, match="another size"):
        estimator(np.tile(photo(), (2, 2, 1)))
    with pytest.raises(GazeError, match="--cropped"):
        Estimator(Spy(crop_kinds.AsGiven(size=32)), stand_in)


def test_load_gives_the_probes_answers_at_any_batch_size(pretrained, data_dir, tmp_path, capsys):
    cli.main(["probe", f"--workdir={pretrained[0]}", "--shots=all", "--json"])
    expected = json.loads(capsys.readouterr().out.splitlines()[-1])["error_deg"]
    dataset, test = Dataset("synthetic", data_dir), np.arange(1, 500, 5)
    faces = np.stack(dataset.images(test))
    workdir = shutil.copytree(pretrained[0], tmp_path / "copy")
    model = gazejax.load(workdir, data_dir=str(tmp_path / "no records"))
    gaze = model.predict(faces)
    assert geometry.angular_error(gaze, dataset.index["gaze"][test]).mean() == pytest.approx(
        expected, abs=0.01
    )
    for count in (0, 1, 3, 7, 17):
        np.testing.assert_allclose(model.predict(faces[:count]), gaze[:count], atol=1e-4)
    assert model.embed(faces).shape == (100, 16) and model.embedder._compiled._cache_size() == 2
    with pytest.raises(GazeError, match="uint8"):
        model.embed(faces / 255)
    with pytest.raises(GazeError, match="proportions"):
        model.embed(faces[:, :16])

    (workdir / "head.json").unlink()  # As in a directory of release 0.1.0.
    np.testing.assert_allclose(gazejax.load(workdir).fitted.head.bias, model.fitted.head.bias)
    bare = Dataset("synthetic", shutil.copytree(data_dir, tmp_path / "bare"))
    np.savez(bare.path / "index.npz", **bare.index | {"has_gaze": np.zeros(500, bool)})
    with pytest.raises(GazeError, match="gazejax fit"):
        gazejax.load(workdir, str(tmp_path / "bare")).predict(faces)
    cli.main(["fit", f"--workdir={workdir}"])
    assert gazejax.load(workdir, str(tmp_path / "bare")).fitted.labels == 400


@pytest.mark.usefixtures("face_models")
def test_the_real_frames_crop_and_vector_agree_with_its_annotation(real_data, tmp_path):
    person = real_data / "mpiifacegaze" / "p00"
    build("mpiifacegaze", person.parent, tmp_path)
    dataset, image = Dataset("mpiifacegaze", tmp_path), images.read_image(person / "day01/0005.jpg")
    model = Spy(dataset.crop_of(np.arange(1)), dataset.index["gaze"][0])
    camera = Camera.read(person / "Calibration" / "Camera.mat")
    model.crop = dataclasses.replace(model.crop, gaze_range=None, head_pose_range=None)
    (gaze,) = Estimator(model, landmarks.detector(), camera)(image)
    centre, target = np.array((person / "p00.txt").read_text().split()[21:27], float).reshape(2, 3)
    assert (
        np.degrees(np.arccos(gaze.vector @ (target - centre) / np.linalg.norm(target - centre))) < 1
    )
    assert np.corrcoef(model.shown.ravel(), dataset.images([0])[0].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("degrees", [-25, 15])
def test_a_tilted_head_gives_the_upright_crop_and_its_label_back(degrees, tmp_path):
    matrix = cv2.getRotationMatrix2D((159.5, 119.5), degrees, 1)
    upright = projected(geometry.ETH_FACE, np.eye(3), [0, 23.7, 400])
    header = "image,pitch_deg,yaw_deg," + ",".join(f"corner{n}_{a}" for n in "1234" for a in "xy")
    lines, seen = [header], [upright, upright @ matrix[:, :2].T + matrix[:, 2]]
    pictures = [photo(), cv2.warpAffine(photo(), matrix, SHAPE[1::-1])]
    for number in (0, 1):
        native.save(tmp_path / f"{number}.png", pictures[number])
        corners = seen[number][landmarks.EYE_CORNERS].ravel()
        lines.append(",".join([f"{number}.png", "0", "20", *map(str, corners)]))
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    build("folder/band", tmp_path, tmp_path / ".data")
    dataset = Dataset("folder/band", tmp_path / ".data")
    assert np.abs(np.subtract(*dataset.images([0, 1]), dtype=int)).mean() < 3
    assert geometry.angular_error(*dataset.index["gaze"]) == pytest.approx(
        0.34 * abs(degrees), rel=0.02
    )

    model = Spy(dataset.crop_of(np.arange(2)), dataset.index["gaze"][1])
    (gaze,) = Estimator(model, lambda _: seen[1:])(pictures[1])
    np.testing.assert_allclose(np.degrees(gaze.angles), [0, 20], atol=1e-3)
    # A run of release 0.3.0 keeps the crop that it trained on.
    old = Spy(crop_kinds.Band(size=128))
    Estimator(old, lambda _: seen[1:])(pictures[1])
    assert np.abs(np.subtract(old.shown, model.shown, dtype=int)).mean() > 20
