"""Synthetic faces, records, splits and the pipeline."""

import json
import pickle
import shutil
import types

import jax
import numpy as np
import pytest
import tensorflow_datasets as tfds

from data_builders import face_renderer
from data_builders.synthetic import render_record
from gazejax.config import defaults
from gazejax.data import pipeline, record, splits
from gazejax.data.cache import FaceCache
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.data.sampler import Sampler
from gazejax.errors import GazeError
from gazejax.media import paths
from gazejax.parallel.mesh import Devices


def data(**fields):
    section = defaults.data_for("synthetic")
    section.update(fields)
    return section


def fake(subjects, official=None):
    index = {
        "subject": np.array(subjects),
        "split": np.array(official or ["train"] * len(subjects)),
    }
    metadata = {"splits": set(index["split"])}
    return type("Fake", (types.SimpleNamespace,), {"__len__": lambda _: len(subjects)})(
        name="fake",
        index=index,
        metadata=metadata,
        together=[],
        is_folder=False,
        is_anonymous=False,
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_rendered_pupil_lies_where_the_label_puts_it(seed):
    rng = np.random.default_rng(seed)
    person, scene = face_renderer.Person.random(rng), face_renderer.Scene.random(rng)
    scene.gaze[:] = scene.head_pose + rng.uniform(-0.15, 0.15, 2)
    picture = face_renderer.render(person, scene, 260)
    rows, columns = np.nonzero(picture.max(-1) < 8)
    corners = face_renderer.project(person.eye_corners(), scene.head_pose, 260)
    pitch, yaw = scene.gaze
    for side, near in (
        (-1, columns < corners[1:3, 0].mean()),
        (1, columns > corners[1:3, 0].mean()),
    ):
        centre = face_renderer.project(person.eyeball_centre(side), scene.head_pose, 260)
        arrow = np.array([-np.sin(yaw) * np.cos(pitch), -np.sin(pitch)])
        expected = centre + 2 * face_renderer.EYEBALL_RADIUS * arrow
        np.testing.assert_allclose([columns[near].mean(), rows[near].mean()], expected, atol=2.5)


def test_records_hold_what_was_rendered_and_plain_tfds_reads_them(data_dir):
    dataset, expected = Dataset("synthetic", data_dir), render_record(77, 32)
    assert np.abs(dataset.images([77])[0].astype(int) - expected.face).mean() < 6
    source = tfds.builder_from_directory(dataset.path).as_data_source("train")
    for field in ("gaze", "head_pose", "eye_corners"):
        np.testing.assert_allclose(dataset.index[field][77], getattr(expected, field), rtol=1e-6)
        np.testing.assert_array_equal(source[77][field], dataset.index[field][77])
    assert source[77]["face"].shape == (32, 32, 3)


def test_resized_faces_keep_their_corners_and_their_proportions(data_dir):
    dataset = Dataset("synthetic", data_dir)
    corners = Faces(dataset, (64, 64)).eye_corners(np.array([5]))[0]
    np.testing.assert_allclose(corners, render_record(5, 64).eye_corners, atol=1e-3)
    with pytest.raises(GazeError, match="apparent gaze"):
        Faces(dataset, (32, 64))


def test_a_batch_depends_on_the_seed_and_step_alone(data_dir):
    dataset, rows = Dataset("synthetic", data_dir), np.arange(100, 150)

    def batches(seed, start, cached_faces=0, workers=0):
        loader, sampler = Loader(Faces(dataset, (32, 32)), ()), Sampler(rows, 16, seed)
        loader.faces.cache = FaceCache(rows, (32, 32), cached_faces * (32 * 32 * 3 + 1))
        with pipeline.batches(sampler, loader, Devices(), slice(start, 8), workers) as iterator:
            return jax.device_get(list(iterator))

    whole = batches(0, 0)
    assert whole[0].keys() == {"face"} and whole[0]["face"].dtype == np.uint8
    np.testing.assert_array_equal(whole[7]["face"], dataset.images(Sampler(rows, 16, 0)[7]))
    np.testing.assert_equal(batches(0, 1, cached_faces=20), whole[1:])
    np.testing.assert_equal(batches(0, 3, cached_faces=20, workers=2), whole[3:])
    assert np.any(batches(1, 0)[0]["face"] != whole[0]["face"])


def test_the_faces_that_fit_are_decoded_once_by_all_copies_of_a_cache():
    cache, decoded = FaceCache(np.arange(10, 20), (2, 2), 4 * 13), []

    def decode(rows):
        decoded.extend(rows)
        return np.broadcast_to(np.uint8(rows)[:, None, None, None], (len(rows), 2, 2, 3))

    rows = np.array([19, 10, 3, 13, 14])
    for reader in (cache, pickle.loads(pickle.dumps(cache))):
        np.testing.assert_array_equal(reader.read(rows, decode)[:, 0, 0, 0], rows)
    assert decoded == [19, 10, 3, 13, 14, 19, 3, 14]


def test_a_buckets_shard_is_copied_to_disk_once(data_dir, tmp_path, monkeypatch):
    expected = Dataset("synthetic", data_dir).images([7, 400])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(paths, "is_remote", lambda _: True)
    bucket = shutil.copytree(data_dir, tmp_path / "bucket")
    np.testing.assert_equal(Dataset("synthetic", bucket).images([7]), expected[:1])
    next(bucket.rglob("*array_record*")).unlink()
    np.testing.assert_equal(Dataset("synthetic", bucket).images([7, 400]), expected)


def test_an_epoch_repeats_no_image_and_the_next_is_in_another_order():
    sampler = Sampler(np.arange(50), 16, 0)
    first, second = (
        np.concatenate([sampler[k] for k in steps]) for steps in ((0, 1, 2), (3, 4, 5))
    )
    assert len(set(first)) == len(set(second)) == 48
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize(
    ("subjects", "fields", "test"),
    [
        (["0001", "0002", "0006", "0011"], {"fold": 1}, ["0001", "0006", "0011"]),
        (["p00", "p05", "p10"], {"split": "person", "fold": 5}, ["p05"]),
        (["rec_001/7", "rec_001/8", "rec_002/1"], {"fold": 1}, ["rec_001/7", "rec_001/8"]),
        (["cy", "ada1", "ben1"], {"fold": 1}, ["ben1"]),
        (["only"], {}, []),
    ],
)
def test_splits_are_by_subject(subjects, fields, test):
    dataset = fake(subjects * 2)
    split = splits.split(dataset, data(**fields))
    assert sorted(set(dataset.index["subject"][split.test])) == test
    assert set(dataset.index["subject"][split.train]) == set(subjects) - set(test)


def test_a_subject_in_both_official_splits_is_kept_from_training():
    dataset = fake(["a", "b", "b", "c"], ["train", "train", "test", "val"])
    split = splits.split(dataset, data(split="official"))
    assert (split.train.tolist(), split.test.tolist()) == ([0], [2])


def test_an_empty_fold_names_those_that_exist():
    with pytest.raises(GazeError, match=r"fold 0 of 5.* 1, 2"):
        splits.split(fake(["0001", "0002"]), data(fold=0))


def test_draws_are_seeded_and_do_not_depend_on_their_number():
    draws = splits.draw_shots(50, 10, 3, 4)
    assert all(len(set(draw)) == 10 for draw in draws) and len({*map(tuple, draws)}) == 4
    np.testing.assert_array_equal(splits.draw_shots(50, 10, 3), draws[:1])
    with pytest.raises(GazeError, match="Cannot draw 51"):
        splits.draw_shots(50, 51, 0)


def test_damaged_missing_and_newer_records_get_a_message(data_dir, tmp_path):
    with pytest.raises(GazeError, match="gazejax build columbia"):
        Dataset("columbia", tmp_path)
    shutil.copytree(data_dir, tmp_path, dirs_exist_ok=True)
    dataset = Dataset("synthetic", tmp_path)
    (shard,) = dataset.path.glob("*array_record*")
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(GazeError, match="damaged"):
        dataset.images([400])
    (dataset.path / record.METADATA_FILE).write_text(json.dumps({"format_version": 2}))
    with pytest.raises(GazeError, match="Upgrade"):
        Dataset("synthetic", tmp_path)
