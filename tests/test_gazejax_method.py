"""The library's own recipe: its symmetry, its formulas, its batches, and that it sees no label."""

import shutil

import jax
import jax.numpy as jnp
import naive
import numpy as np
import pytest
from conftest import assert_step_took, tiny_config
from flax import nnx
from ml_collections import ConfigDict
from test_export import assert_exports_match

import gazejax
from data_builders.build import build
from gazejax import experiment, geometry, losses, symmetry
from gazejax.config import loading
from gazejax.data import grouping, record
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.data.sampler import Sampler, person_numbers, positions_by_value
from gazejax.errors import GazeError
from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Evaluation, Target
from gazejax.methods import alignment, base
from gazejax.methods import gazejax as method_module
from gazejax.models import arrays, pretrained
from gazejax.models.decoders import BlobDecoder
from gazejax.models.encoder import Encoder
from gazejax.parallel.mesh import Devices
from gazejax.readout import heads
from gazejax.readout.shots import Shots
from gazejax.runs import checkpoints, finetuning
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir
from gazejax.training.step import Trainer

SIZE = (32, 32)


def config_for(**fields):
    return tiny_config("gazejax_resnet18", **{"model__backbone": "tiny_mirrored"} | fields)


@pytest.fixture(scope="module")
def run(data_dir, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("own")
    return workdir, experiment.train_and_evaluate(config_for(), workdir, data_dir)


@pytest.mark.parametrize(("width", "features"), [(32, 4), (33, 0)])
def test_a_flip_keeps_the_even_features_and_negates_the_odd(width, features):
    fields = {"backbone": "tiny_mirrored", "input": "face", "precision": "auto"}
    encoder = Encoder(ConfigDict(fields | {"features": features}), (24, width), nnx.Rngs(0))
    encoder.eval()
    images = np.random.default_rng(0).random((3, 24, width, 3), np.float32)
    z, flipped = np.split(nnx.jit(Encoder.__call__)(encoder, np.r_[images, images[:, :, ::-1]]), 2)
    odd = symmetry.is_odd(encoder.features)
    assert np.abs(z[:, odd]).max() > 1e-4
    np.testing.assert_allclose(flipped, np.where(odd, -z, z), atol=1e-6)


@pytest.mark.parametrize("width", [32, 33])
def test_without_augmentation_training_sees_the_halves_that_inference_does(width):
    config = config_for(method__shift=0.0, method__scale=0.0, method__jitter=0.0)
    grey = np.random.default_rng(0).uniform(0.1, 1, (2, 24, width, 1)).repeat(3, -1)
    halves = jax.jit(base.abstract(config, (24, width)).halves)(jax.random.key(0), grey)
    half = (width + 1) // 2
    np.testing.assert_allclose(halves[:, 0], grey[:, :, :half], atol=1e-5)
    np.testing.assert_allclose(halves[:, 1], grey[:, :, ::-1][:, :, :half], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_grouped_losses_follow_their_formulas(seed):
    rng = np.random.default_rng(seed)
    a, b = np.float32(100 + rng.normal(size=(2, 3, 5, 4)))
    expected = np.mean([naive.info_mse(x, y, 7) for x, y in zip(a, b, strict=True)])
    assert losses.info_mse_in_groups(a, b, 7) == pytest.approx(expected, rel=1e-4)
    both_ways = [naive.info_mse(x, y, 1) for x, y in zip([*a, *b], [*b, *a], strict=True)]
    assert losses.match_in_groups(a, b) == pytest.approx(np.mean(both_ways), rel=1e-4)
    people = rng.normal(0, 0.5, (20_000, 1, 2)) + rng.normal(0, 2, (20_000, 8, 2))
    assert losses.variance_of_group_means(people) == pytest.approx(0.25, abs=0.02)


def aligned_people(offset, odd_offset=0.0, narrow=1.0, kind=alignment.Alignment):
    """Where 30 people looked, their features through their own looks, and those aligned."""
    rng = np.random.default_rng(0)
    person, truth = np.repeat(np.arange(30), 300), rng.normal(size=(9000, 4))
    truth[person < 5] *= narrow
    truth += (rng.choice([-1, 1], (30, 4)) * [offset, offset, odd_offset, odd_offset])[person]
    z = (
        truth * rng.normal(1, 0.1, (30, 4))[person]
        + (rng.normal(0, 0.4, (30, 4)) * [1, 1, 0, 0])[person]
    )
    aligned = np.asarray(kind(4)(np.float32(z * [9, 1, 5, 0.5]), person))
    return truth, z, aligned


def unexplained(truth, features):
    """The share of the truth's variance that no linear head gets from these features."""
    inputs = np.c_[features, np.ones(len(features))]
    return (truth - inputs @ np.linalg.lstsq(inputs, truth)[0]).var(0).sum() / truth.var(0).sum()


def test_alignment_undoes_looks_where_everyone_looked_everywhere():
    truth, z, aligned = aligned_people(0)
    assert unexplained(truth, aligned) < 0.15 * unexplained(truth, z)


@pytest.mark.parametrize(
    "how",
    [{"offset": 1.3}, {"offset": 0, "odd_offset": 0.5}, {"offset": 0, "narrow": 0.2}],
    ids=str,
)
def test_alignment_keeps_where_people_really_looked(how):
    truth, z, aligned = aligned_people(**how)
    assert unexplained(truth, aligned) < 1.1 * unexplained(truth, z)
    whole = aligned_people(**how, kind=alignment.WholeAlignment)[2]
    assert unexplained(truth, whole) > 3 * unexplained(truth, aligned)


def test_look_alikes_are_one_person_in_one_pose_with_or_without_names(real_data, tmp_path):
    for name in ("0001", "0002", "0003", "0004"):
        shutil.copytree(real_data / "columbia_eyepair" / name, tmp_path / name)
    shutil.copy(real_data / "columbia_eyepair" / "eye_corner_locations.csv", tmp_path)
    build("columbia/band", tmp_path, tmp_path / ".data")
    dataset = Dataset("columbia/band", tmp_path / ".data")
    index, rows = dataset.index, np.arange(len(dataset))
    pose = np.round(np.degrees(index["head_pose"][:, 1]) / 15).astype(int).astype(str)
    for use_names in (True, False):
        clusters, _ = grouping.look_alikes(dataset, rows, use_names, 8)
        kinds = [np.char.add(index["subject"], pose)[own] for own in positions_by_value(clusters)]
        assert min(map(len, kinds)) >= 8
        assert sum(np.unique_counts(own).counts.max() for own in kinds) > 0.85 * len(rows)

    # A stare of 200 frames counts about once, and steps of 5 degrees all count.
    stare = np.r_[rows[:50], np.full(200, 50), rows[51:]]
    kept = grouping.without_repeats(dataset, stare)
    assert np.sum(kept == 50) == 1 and len(kept) > 0.95 * len(rows)
    # So do looks that a person comes back to.
    assert 0.95 * len(rows) < len(grouping.without_repeats(dataset, np.tile(rows, 5))) <= len(rows)


def test_a_person_with_many_images_does_not_drown_the_others():
    owners = np.repeat([0, 1, 2], [24, 128, 2048])
    rows = np.arange(len(owners))
    sampler = Sampler(rows, 8, 0, owners * 10_000 + rows // 8, 8, owners)
    epochs = np.stack([sampler[step] for step in range(40 * sampler.per_epoch)]).reshape(40, -1)
    assert np.bincount(owners[epochs[0]]).tolist() == [24, 128, 512]
    assert len(np.unique(epochs)) == len(rows)


@pytest.mark.parametrize(("subjects", "steps"), [("2,3", 3), ("2,3,4,5", 4), ("", 40)])
def test_the_schedule_follows_the_data(subjects, steps, data_dir, tmp_path, monkeypatch):
    def stop(config, *_):
        raise SystemExit(config.steps)

    monkeypatch.setattr(experiment, "Trainer", stop)
    config = config_for(data__subjects=subjects)
    config.steps, config.epochs, config.min_steps = None, 2, 3
    with pytest.raises(SystemExit, match=f"^{steps}$"):
        experiment.train_and_evaluate(config, tmp_path, data_dir)


def test_a_run_of_format_1_resumes_with_its_loss_and_its_length(data_dir, tmp_path, capsys):
    config = config_for(
        method__adaptive=False, method__identity=0.3, method__halves=1.0, checkpoint_every=3
    )
    experiment.train_and_evaluate(config, tmp_path / "whole", data_dir)
    workdir = Workdir(shutil.copytree(tmp_path / "whole", tmp_path / "cut"))
    fields, run = workdir.read_json("config.json"), workdir.read_json("run.json")
    del fields["min_steps"], fields["method"]["adaptive"], run["first_format"]
    workdir.write_json("config.json", fields)
    workdir.write_json("run.json", run | {"format_version": 1})
    shutil.rmtree(workdir.path / "checkpoints" / "6")
    config = config_for()
    config.steps = None
    experiment.train_and_evaluate(config, workdir.path, data_dir)
    ours, theirs = (
        checkpoints.load_method(Run.open(w)) for w in (workdir.path, tmp_path / "whole")
    )
    np.testing.assert_equal(arrays.of(ours), arrays.of(theirs))


def test_a_feature_slides_the_decoders_iris_linearly():
    decoder = BlobDecoder(2, (24, 44), nnx.Rngs(0))
    decoder.shade[...] = jnp.array([-1.0, 0, 0, 0])
    decoder.log_radius[...] = jnp.full(8, -2.5, jnp.float32)
    decoder.slide.kernel[...] = jnp.zeros((2, 8)).at[0, 0].set(0.1).at[1, 4].set(0.1)
    z = np.float32([[0, 0], [1, -2], [-2, 4]])
    darkness = -np.asarray(decoder(z, np.zeros((24, 44))))
    centroids = np.einsum("nyx,ayx->na", darkness, np.indices((24, 44)))
    np.testing.assert_allclose(
        centroids / darkness.sum((1, 2))[:, None], [11.5, 21.5] + 2.2 * z, atol=0.01
    )


def test_the_eye_widths_follow_the_heads_yaw(data_dir):
    index = Dataset("synthetic", data_dir).index
    turn = method_module.head_turn(index["eye_corners"])
    assert abs(np.corrcoef(turn, index["head_pose"][:, 1])[0, 1]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_groups_show_one_person_and_the_rare_share_theirs(seed):
    counts = {"ada": 21, "ben": 8, "cy": 40, **{f"rare{n}": 1 + n % 3 for n in range(9)}}
    people = np.random.default_rng(seed).permutation(np.repeat(list(counts), list(counts.values())))
    sampler = Sampler(np.arange(len(people)), 16, seed, people, group=8)
    assert sampler.per_epoch == 5
    epochs = np.stack([sampler[step] for step in range(100)]).reshape(20, -1)
    assert all(len(set(epoch)) == 80 for epoch in epochs)
    assert len(np.unique(epochs)) == len(people)
    for group in people[epochs.reshape(-1, 8)]:
        assert len({name.rstrip("012345678") for name in group}) == 1
    assert set(people[person_numbers(people) > 0]) == {"cy"}


@pytest.mark.parametrize("wide", [False, True])
def test_a_mirrored_head_reads_left_and_right_from_the_odd_features_alone(wide):
    rng = np.random.default_rng(0)
    gaze = rng.uniform([-0.5, -0.5 - 2 * wide], [0.5, 0.5 + 2 * wide], (60, 2))
    x, y, z = geometry.angles_to_vector(gaze).T
    features = np.c_[y, z, x, x * y] if wide else np.c_[gaze[:, 0], z, gaze[:, 1], x * y]
    head = heads.fit_gaze(Shots.of(features[None, :8], gaze[None, :8]), "ridge", symmetry.is_odd(4))
    assert geometry.angular_error(head.gaze(features), gaze).mean() < 0.2
    used = np.abs(head.weights[0]) > 1e-9
    sideways = 0 if wide else 1
    assert not used[:2, sideways].any() and not np.delete(used[2:], sideways, 1).any()


def test_a_mirrored_probe_gives_each_head_angle_to_its_own_gaze_angle(run):
    evaluation = Evaluation(Run.open(run[0]), Target())
    evaluation.dataset.index["head_pose"] = evaluation.dataset.index["gaze"]
    assert Probe(head_pose=True)(evaluation)["error_deg"] < 0.1


def test_it_learns_and_has_the_same_gradients_on_any_mesh(data_dir):
    dataset = Dataset("synthetic", data_dir)
    trainer = Trainer(config_for(steps=60), SIZE, Devices(jax.devices()[:1]), 1)
    loader = Loader(Faces(dataset, SIZE), trainer.method.needs)
    sampler = Sampler(np.arange(500), 16, 0, dataset.index["subject"], 8)
    assert loader(sampler[0]).keys() == {"face", "eye_corners", "person"}
    state, wide = trainer.init({}), Devices(jax.devices())
    placed = jax.device_put(state, wide.replicated), wide.shard(loader(sampler[0]))
    gradients, (output, _) = jax.device_get(jax.jit(trainer.gradients)(*placed))
    history = []
    for step in range(60):
        state, report = trainer.step(state, loader(sampler[step]))
        history.append({name: float(value.total) for name, value in report.scalars.items()})
        if step == 0:
            assert_step_took(gradients, state)
    first, options = history[0], trainer.config.method
    for step, fade in ((0, 0), (15, 0.5), (40, 1)):
        terms = sum(options[name] * history[step][name] for name in ("info_mse", "halves", "turn"))
        expected = terms + options.align * fade * history[step]["align"]
        assert history[step]["loss"] == pytest.approx(expected, rel=1e-5)
    assert first["loss"] == pytest.approx(output.loss, rel=1e-3)
    assert sum(first[f"gradient_share/{term}"] for term in trainer.method.terms) == pytest.approx(1)
    for name in ("halves", "turn"):
        values = [entry[name] for entry in history]
        assert np.mean(values[-10:]) < 0.97 * np.mean(values[:10]), name


def test_scrambled_labels_give_the_same_weights(run, data_dir, tmp_path):
    copy = shutil.copytree(data_dir, tmp_path / "data")
    path = record.dataset_path("synthetic", copy) / record.INDEX_FILE
    index = dict(np.load(path))
    for field in ("gaze", "head_pose"):
        index[field] = np.random.default_rng(0).permutation(index[field])
    np.savez(path, **index)
    result = experiment.train_and_evaluate(config_for(), tmp_path / "scrambled", copy)
    assert result["error_deg"] != run[1]["error_deg"]
    ours, theirs = (checkpoints.load_method(Run.open(w)) for w in (run[0], tmp_path / "scrambled"))
    np.testing.assert_equal(arrays.of(ours), arrays.of(theirs))


def test_a_run_predicts_and_exports_with_its_symmetry(run, data_dir, tmp_path):
    model, faces = gazejax.load(run[0]), np.stack(Dataset("synthetic", data_dir).images(range(3)))
    gaze, flipped = model.predict(faces), model.predict(faces[:, :, ::-1])
    np.testing.assert_allclose(flipped[:, 0], gaze[:, 0], atol=1e-4)
    # The two yaws lie either side of the head's bias.
    np.testing.assert_allclose(
        (flipped + gaze)[:, 1] / 2, model.fitted.head.bias[0, 0, 1], atol=1e-4
    )
    assert_exports_match(model, tmp_path)


def test_finetuning_keeps_the_mirrored_backbone(run, data_dir, tmp_path):
    flags = ["--config.steps=0", "--config.data.shots=10"]
    config = finetuning.load("gazejax_resnet18", flags, str(run[0]))
    assert (config.model.backbone, config.model.features) == ("tiny_mirrored", 4)
    experiment.train_and_evaluate(config, tmp_path, data_dir)
    parent, child = (checkpoints.load_method(Run.open(w)).encoder for w in (run[0], tmp_path))
    np.testing.assert_equal(arrays.of(child), arrays.of(parent))


@pytest.mark.parametrize("stored_eyes", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_vit_and_stored_eyes_give_a_float32_loss(stored_eyes, precision):
    config = loading.load("gazejax_vit_tiny", [f"--config.model.precision={precision}"])
    eyes = {"eyes": np.zeros((8, 72, 60, 3), np.uint8)}
    batch = {"face": np.zeros((8, 32, 48, 3), np.uint8), "person": np.zeros(8, np.int32)}
    batch |= eyes if stored_eyes else {"eye_corners": np.zeros((8, 4, 2), np.float32)}
    key = jax.random.key(0)
    output = jax.eval_shape(lambda: base.create(config, (32, 48), key)(batch, key))
    assert output.loss.dtype == np.float32 and ("turn" in output.scalars) != stored_eyes


def test_imagenets_first_layer_stays_fixed_and_a_random_one_trains():
    def trained(*flags):
        method = base.abstract(loading.load("gazejax_resnet18", flags), SIZE)
        return method, any("stem" in name for name in arrays.of(method, nnx.Param))

    assert trained("--config.model.weights=none")[1]
    method, stem_trains = trained()
    assert not stem_trains
    try:
        loaded = pretrained.backbone_arrays(method.encoder, "imagenet")
    except GazeError as error:
        pytest.skip(str(error))
    assert "backbone.stem.conv.kernel" in loaded and "backbone.stages.2.1.units.1.bn.var" in loaded


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model__features": 0}, "model.features above 0"),
        ({"model__features": 5}, "an even model.features"),
        ({"model__input": "eyes"}, "model.input=face"),
        ({"method__group": 5}, "divide batch_size"),
        ({"data__subjects": "2"}, "only 8 training images in whole groups of 8"),
    ],
)
def test_what_cannot_work_is_refused(fields, message, data_dir, tmp_path):
    with pytest.raises(GazeError, match=message):
        experiment.train_and_evaluate(config_for(**fields), tmp_path, data_dir)


def test_it_trains_on_one_subject_with_no_ids(data_dir, tmp_path):
    config = config_for(data__subjects="2", method__by_person=False, batch_size=8)
    assert np.isfinite(experiment.train_and_evaluate(config, tmp_path, data_dir)["error_deg"])
    moments = checkpoints.load_method(Run.open(tmp_path)).alignment.moments[...]
    assert np.flatnonzero(moments[:, 0, 0]).tolist() == [1]
