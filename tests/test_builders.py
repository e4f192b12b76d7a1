"""Each dataset's native forms, and the real files."""

import json

import cv2
import native_formats as native
import numpy as np
import pytest
from conftest import tiny_config

from data_builders.base import Options
from data_builders.build import BUILDERS, build
from gazejax import cli, geometry
from gazejax.data import inspection, views
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.errors import GazeError
from gazejax.experiment import train_and_evaluate


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def built(name, source, **options):
    build(name, source, source.parent / "data", Options(**options))
    return Dataset(name, source.parent / "data")


def green_dots(image, parts):
    """The centre of the green pixels in each of these parts of the image."""
    rows, columns = np.indices(image.shape[:2])
    green = (
        image[..., 1] - np.maximum(image[..., 0], image[..., 2]).astype(float) > 0.4 * image.max()
    )
    return [
        (columns[green & part].mean(), rows[green & part].mean()) for part in parts(columns, rows)
    ]


def assert_dots_are_mid_patch(dataset, tolerance):
    batch = Loader(Faces(dataset, dataset.size), ["eyes"])(np.array([0]))
    dots = green_dots(np.asarray(views.eyes(batch)[0]), lambda _, y: (y < 36, y >= 36))
    np.testing.assert_allclose(dots, [(29.5, 17.5), (29.5, 53.5)], atol=tolerance)


@pytest.mark.parametrize("writer", native.WRITERS, ids=lambda writer: writer.__name__)
def test_every_form_gives_the_same_label_colours_and_eyes(writer, source):
    dataset = built(writer(source), source)
    index, (face,) = dataset.index, dataset.images([0])
    true_left, true_right = native.CORNERS.reshape(2, 2, 2).mean(1)
    # Columbia's crop levels the eyes, and turns the angles by as much.
    lean = np.arctan2(*(true_right - true_left)[::-1]) if writer is native.columbia else 0
    turn = cv2.Rodrigues(np.array([0.0, 0, -lean]))[0]
    gaze, head = geometry.vector_to_angles(
        geometry.angles_to_vector([native.GAZE, native.HEAD]) @ turn.T
    )
    np.testing.assert_allclose(index["gaze"], [gaze], atol=1e-4 if lean else 1e-5)
    if index["has_head_pose"][0]:
        np.testing.assert_allclose(index["head_pose"], [head], atol=1e-4 if lean else 1e-5)
    assert face.shape == (224, 224, 3)

    left, right = np.array(green_dots(face, lambda x, _: (x < 112, x >= 112)))
    np.testing.assert_allclose(right - left, turn[:2, :2] @ (true_right - true_left), atol=1.5)
    cheek, true_cheek = (
        np.round(eye + np.array([0, 45])).astype(int) for eye in (right, true_right)
    )
    np.testing.assert_allclose(face[*cheek[::-1]], native.FACE[*true_cheek[::-1]], atol=6)
    assert face[*cheek[::-1], 0] > 2 * int(face[*cheek[::-1], 2])
    # Without landmarks, the eyes are the mean face's, which this face is only close to.
    assert_dots_are_mid_patch(
        dataset, 6 if writer in (native.xgaze_224, native.gazehub_xgaze) else 1.5
    )


@pytest.mark.parametrize("name", sorted(BUILDERS.keys() - {"synthetic"}))
def test_a_wrong_folder_shows_the_layout(name, source):
    for wrong in (source, source / "absent", None):
        with pytest.raises(GazeError, match="Expected") as error:
            build(name, wrong, source.parent / "data")
        assert name == "folder" or "https://" in str(error.value)


def test_the_real_mpii_frame(real_data, tmp_path):
    build("mpiifacegaze", real_data / "mpiifacegaze", tmp_path)
    index = Dataset("mpiifacegaze", tmp_path).index
    np.testing.assert_allclose(index["gaze"], [[-0.2983, -0.0265]], atol=1e-4)
    np.testing.assert_allclose(index["head_pose"], [[0.1880, 0.0038]], atol=1e-4)
    mean_face = native.geometry.VirtualCamera().eye_corners(
        native.geometry.MPII_FACE, [0.188, 0.0038]
    )
    np.testing.assert_allclose(index["eye_corners"][0], mean_face, atol=6)


def test_the_real_columbia_bands(real_data, tmp_path):
    result = build("columbia/band", real_data / "columbia_eyepair", tmp_path)
    assert (result["examples"], result["skipped"], result["subjects"]) == (4507, 217, 45)
    dataset = Dataset("columbia/band", tmp_path)
    left, right = dataset.index["eye_corners"].reshape(-1, 2, 2, 2).mean(2).swapaxes(0, 1)
    np.testing.assert_allclose(np.linalg.norm(right - left, axis=1), 68, atol=0.01)

    # The signs, from pixels: the dark iris lies further left as yaw rises, and a head that
    # turns to the left shows a narrower image-left eye.
    batch = Loader(Faces(dataset, (64, 128)), ["eyes", "gaze"])(np.arange(0, 4507, 9))
    eyes = np.asarray(views.eyes(batch))[..., 0].reshape(-1, 2, 36, 60)[:, :, 12:24].mean((1, 2))
    balance = eyes[:, 30:45].mean(1) - eyes[:, 15:30].mean(1)
    in_head = batch["gaze"][:, 1] - dataset.index["head_pose"][::9, 1]
    assert (
        np.corrcoef(balance, in_head)[0, 1] > 0.6
        and np.corrcoef(balance, batch["gaze"][:, 1])[0, 1] > 0.2
    )
    widths = np.diff(batch["eye_corners"][..., 0])[:, ::2]
    assert np.corrcoef(widths[:, 1] - widths[:, 0], dataset.index["head_pose"][::9, 1])[0, 1] > 0.8


def test_columbia_counts_images_without_corners(source, capsys):
    native.columbia(source)
    native.save(source / "0002" / "0002_2m_0P_0V_0H.jpg", native.FACE)
    dataset = built("columbia/band", source)
    assert (len(dataset), dataset.metadata["skipped"], dataset.size) == (1, 1, (64, 128))
    assert "Left out 1 images: no eye corners" in capsys.readouterr().err
    assert_dots_are_mid_patch(dataset, 1.5)


@pytest.mark.parametrize("yaw", [-40, 40])
def test_xgaze_finds_the_eyes_at_large_head_yaw(yaw, source):
    head = np.radians([0, yaw])
    native.xgaze_file(
        source / "train" / "subject0000.h5", face=native.paint_face(head)[0], head=head
    )
    assert_dots_are_mid_patch(built("xgaze", source), 14)


@pytest.mark.parametrize("first_camera", [0, 1])
def test_a_missing_annotation_row_does_not_shift_the_later_ones(first_camera, source):
    native.xgaze_file(source / "train" / "subject0000.h5", 3, first_camera=first_camera)
    native.xgaze_annotations(source, {0: 20, 2: 40})
    shifts = (built("xgaze", source).index["eye_corners"] - native.CORNERS)[..., 0].mean(1)
    np.testing.assert_allclose(shifts, [20, 0, 40], atol=1.5)


def test_annotations_of_other_images_are_refused(source):
    native.xgaze_448_annotated(source)
    with native.h5py.File(next(source.rglob("*.h5")), "r+") as file:
        file["face_mat_norm"][0] = np.eye(3)
    with pytest.raises(GazeError, match="does not agree with face_mat_norm"):
        built("xgaze", source)


@pytest.mark.parametrize("listed", [True, False])
def test_the_leaderboard_file_is_in_the_owners_order(listed, source, tmp_path):
    for number in (3, 7):
        native.xgaze_file(source / "train" / f"subject{number:04d}.h5", 8)
    with native.h5py.File(source / "train" / "subject0003.h5", "r+") as file:
        file["face_patch"][4:], file["face_gaze"][4:] = 0, [0.5, 0.5]
    native.xgaze_file(source / "test" / "subject0087.h5", 2, labelled=False)
    native.xgaze_file(source / "test" / "subject0049.h5", 1, labelled=False, face=0 * native.FACE)
    if listed:
        names = {
            "train": ["subject0003.h5", "subject0007.h5"],
            "test": ["subject0087.h5", "subject0049.h5"],
        }
        native.write(source / "train_test_split.json", [json.dumps(names)])
    dataset = built("xgaze", source, size=32)
    assert dataset.index["has_gaze"].tolist() == [True] * 16 + [False] * 3

    config = tiny_config("simclr_resnet18:xgaze", steps=0, batch_size=8)
    train_and_evaluate(config, tmp_path / "run", tmp_path / "data")
    cli.main(["leaderboard", f"--workdir={tmp_path}/run", f"--output={tmp_path}/results.txt"])
    written = np.loadtxt(tmp_path / "results.txt", delimiter=",")
    np.testing.assert_allclose(written, [native.GAZE, native.GAZE, [0.5, 0.5]], atol=0.02)


def test_gazehubs_yaw_pitch_file_needs_its_order_stated(source):
    native.gazehub_xgaze(source, "trainYP.label", slice(None, None, -1))
    with pytest.raises(GazeError, match="--angle_order"):
        built("xgaze", source)
    gaze = built("xgaze", source, angle_order="yaw_pitch").index["gaze"]
    np.testing.assert_allclose(gaze, [native.GAZE], atol=1e-5)


def test_another_projects_label_file_is_refused(source):
    native.gazehub_gaze360(source)
    with pytest.raises(GazeError, match="has the header"):
        built("xgaze", source)


def test_gazehubs_mirrored_rows_lose_their_head_pose_and_scaling_can_be_kept(source):
    dataset = built(native.gazehub_mpii(source, "right"), source, keep_scaling=True)
    assert not dataset.index["has_head_pose"][0] and dataset.metadata["gaze_scaling"] == "kept"
    assert np.tan(dataset.index["gaze"][0, 1]) == pytest.approx(
        np.tan(native.GAZE[1]) / 1.3, abs=1e-5
    )


def test_the_unnormalised_crop_keeps_the_real_cameras_gaze(source):
    dataset = built(native.mpii_original(source) + "/unnormalised", source)
    x, y, z = native.ROTATION.T @ native.VECTOR
    np.testing.assert_allclose(
        dataset.index["gaze"], [[np.arcsin(-y), np.arctan2(-x, -z)]], atol=1e-5
    )
    assert_dots_are_mid_patch(dataset, 1.5)


def test_the_normalised_release_is_checked_where_its_format_is_unconfirmed(source):
    assert_dots_are_mid_patch(built(native.mpii_normalised(source, -2 * native.CORNERS), source), 6)
    with pytest.raises(GazeError, match="mean gaze pitch"):
        built(native.mpii_normalised(source, rows=100, dtype=np.uint8), source)


def test_gaze360s_subsets_and_missing_boxes(source):
    absent = np.full(4, -1.0)
    faceless = dict.fromkeys(
        ["person_face_bbox", "person_eye_left_bbox", "person_eye_right_bbox"], absent
    )
    frames = [
        {},
        {"person_eye_left_bbox": absent},
        {"person_face_bbox": np.array([0.58, 0.19, 0.09, 0.1])},
        faceless,
        faceless | {"gaze_dir": np.array([0.1, 0, 0.99])},
        {"split": 2, "recording": 2, "gaze_dir": np.array([0.453841, 0.057789, -0.889207])},
        {"split": 3},
    ]
    native.gaze360(source, frames)
    datasets = {
        subset: built(f"gaze360/{subset}", source) for subset in ("all", "front180", "face")
    }
    assert [d.metadata["splits"] for d in datasets.values()] == [
        {"train": n, "test": 1} for n in (5, 4, 3)
    ]
    index = datasets["all"].index
    assert index["has_eye_corners"].tolist() == [True, False, True, False, False, True]
    assert index["subject"][-1] == "rec_022/000003" and abs(index["gaze"][4, 1]) > 3
    np.testing.assert_allclose(index["gaze"][-1], [0.0578, 0.4719], atol=1e-4)
    assert_dots_are_mid_patch(datasets["all"], 1.5)


def test_inspect_counts_and_draws_an_arrow_the_way_the_face_looks(source, capsys):
    dataset = built(native.columbia(source), source)
    where = [f"--data_dir={source.parent}/data", f"--output={source}/sheet.png"]
    cli.main(["inspect", "columbia", *where, "--json"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["by_subject"] == {
        "train": {"0001": 1}
    }
    assert native.Image.open(source / "sheet.png").width > 1000

    panel = inspection.Figure().subplots()
    inspection.draw_face(panel, dataset, 0)
    tip = panel.patches[-1].get_xy()[0] - dataset.index["eye_corners"][0].mean(0)
    assert tip[0] > 10 and tip[1] < -10  # Negative yaw is to image right, and positive pitch up.
