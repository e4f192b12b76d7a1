"""Each method against its formula, on 1 and 8 devices, and learning on synthetic faces."""

import dataclasses

import cv2
import jax
import jax.numpy as jnp
import naive
import numpy as np
import pytest
import scipy.stats
import tiny
from conftest import assert_step_took, tiny_config
from flax import nnx

from data_builders.synthetic import render_record
from gazejax.config import loading
from gazejax.data import transforms, views
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.data.sampler import Sampler
from gazejax.methods import base, beca, equivariant, peclr
from gazejax.models import arrays, decoders, vit
from gazejax.models.encoder import Encoder
from gazejax.models.heads import Projector
from gazejax.parallel.mesh import Devices
from gazejax.training import shares
from gazejax.training.step import Trainer

SIZE = (32, 32)
NARROW = {"method__hidden": 32}
# Rotation and flip together are the case that the feature transform layer must get right.
TURNED = NARROW | {"method__p__rotate": 1.0, "method__p__sobel": 0.2}
UNSCALED = {"method__scaled": False, "method__equalize": False}
METHODS = {
    "beca_resnet18": {},
    "beca_infomse_resnet18": {},
    # The loss of runs that began in format 1.
    "beca_resnet50": {"method__beta": 4.0, "method__standardize": True} | UNSCALED,
    "simclr_resnet18": {},
    "autoencoder_eyes_resnet18": {},
    "autoencoder_face_resnet18": {},
    "infomse_resnet18": {"method__c": 50.0},
    "barlow_twins_resnet18": NARROW,
    "mae_vit_tiny": {"model__backbone": "vit_tiny", "method__mask_ratio": 0.5},
    "swat_resnet50": TURNED | {"method__prototypes": 8},
    "swav_resnet50": TURNED | {"method__prototypes": 8},
    "peclr_resnet50": NARROW | {"method__only": "rotate"},
    "supervised_resnet18": {},
}


@pytest.fixture(autouse=True)
def shallow_transformers(monkeypatch):
    original = vit.Transformer.__init__
    monkeypatch.setattr(
        vit.Transformer,
        "__init__",
        lambda self, shape, *a: original(self, dataclasses.replace(shape, depth=1), *a),
    )


def start(name, data_dir, devices=1, per_epoch=1, **fields):
    config = tiny_config(name, **METHODS[name] | {"steps": 60} | fields)
    trainer = Trainer(config, SIZE, Devices(jax.devices()[:devices]), per_epoch)
    loader = Loader(Faces(Dataset("synthetic", data_dir), SIZE), trainer.method.needs)
    sampler = Sampler(np.arange(500), config.batch_size, 0)
    return trainer, lambda step: loader(sampler[step])


def watched(trainer, state, batch, monkeypatch):
    """The method's output, and what each of its parts last returned on the way there."""
    seen = {}

    def watch(owner, attribute, name):
        original = getattr(owner, attribute)

        def spy(*args):
            seen[name] = original(*args)
            return seen[name]

        patch.setattr(owner, attribute, spy)

    def run(values):
        return arrays.bind(trainer.method, values)(batch, jax.random.key(1)), seen

    with monkeypatch.context() as patch:
        watch(Encoder, "__call__", "z")
        watch(Projector, "__call__", "projected")
        watch(nnx.Linear, "__call__", "last_linear")
        watch(transforms, "two_views", "views")
        if getattr(trainer.method, "decoder", None):
            watch(type(trainer.method.decoder), "__call__", "decoded")
        return jax.device_get(jax.jit(run)(state.model))


def turned(z, turns):
    return np.stack(
        [(turn @ row.reshape(2, -1)).ravel() for row, turn in zip(z, turns, strict=True)]
    )


def naive_beca(options, params, batch, seen, output):
    total, count = 0, 2 if options.contrast else 1
    if options.contrast:
        projected = seen["z"] @ params["projection.kernel"] + params["projection.bias"]
        total += naive.info_nce(projected[0::2], projected[1::2], options.temperature)
    if options.gamma or options.beta:
        eyes = options.target == "eyes"
        target = np.array(views.eyes(batch, options.eye_width) if eyes else batch["face"] / 255)
        for image in target if eyes and options.equalize else ():
            for part in np.split(image, 2):
                levels = np.round(255 * (part @ np.float32([0.299, 0.587, 0.114])))
                ranks = scipy.stats.rankdata(levels).reshape(*levels.shape, 1)
                part[:] = (ranks - 0.5) / levels.size
        for image in target if options.standardize else ():
            for part in np.split(image, 2 if eyes else 1):
                part[:] = 0.5 + 0.25 * (part - part.mean()) / (part.std() + 0.01)
        variance = np.mean([np.sum((one - target.mean(0)) ** 2) for one in target])
        variance += 1e-4 * target[0].size
        for view in range(count):
            decoded = seen["decoded"][view::count]
            if options.scaled:
                mse = beca.MSE_SCALE * np.sum((decoded - target) ** 2) / len(target) / variance
                c = options.c * variance / beca.REFERENCE_VARIANCE
                info_mse = beca.INFO_MSE_SCALE * naive.info_mse(decoded, target, c)
            else:
                mse = np.mean((decoded - target) ** 2)
                info_mse = naive.info_mse(decoded, target, options.c)
            total += (options.gamma * mse + options.beta * info_mse) / count
    return total


def naive_swat(options, params, batch, seen, output):
    z, (first, second) = [seen["projected"][0::2], seen["projected"][1::2]], seen["views"][1]
    if options.equivariant:
        z = [turned(z[0], second), turned(z[1], second @ first @ np.linalg.inv(second))]
    scores = [naive.unit(view) @ naive.unit(params["prototypes"]).T for view in z]
    return naive.swav(*scores, 0.1, 0.03, 3)


def naive_peclr(options, params, batch, seen, output):
    undone = []
    for view, turns in enumerate(seen["views"][1]):
        points = naive.unit(seen["projected"][view::2]).reshape(len(turns), 2, -1)
        centroid = points.mean(-1, keepdims=True)
        undone.append(
            (np.linalg.inv(turns) @ (points - centroid) + centroid).reshape(len(turns), -1)
        )
    return naive.info_nce(*undone, 0.5)


def naive_barlow_twins(options, params, batch, seen, output):
    return naive.barlow_twins(seen["projected"][0::2], seen["projected"][1::2], 0.0051)


def naive_mae(options, params, batch, seen, output):
    def patches(images):
        corners = [(y, x) for y in (0, 16) for x in (0, 16)]
        return np.stack([images[:, y : y + 16, x : x + 16].reshape(16, -1) for y, x in corners], 1)

    hidden = (patches(output.pictures["view"]) == 0.5).all(-1)
    assert (hidden.sum(1) == 2).all()
    return naive.masked_patch_mse(seen["last_linear"], patches(batch["face"] / 255), hidden)


def naive_supervised(options, params, batch, seen, output):
    flipped = np.abs(output.pictures["view"] - batch["face"] / 255).max((1, 2, 3)) > 0.01
    assert 0 < flipped.sum() < len(flipped)
    gaze = np.where(flipped[:, None], batch["gaze"] * [1, -1], batch["gaze"])
    z = (seen["z"] - seen["z"].mean(0)) / np.sqrt(seen["z"].var(0) + 1e-5)
    return naive.gaze_l1(16 / 64 * z @ params["head.kernel"] + params["head.bias"], gaze)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_follows_its_formula_on_any_mesh_and_learns(name, data_dir, monkeypatch):
    monkeypatch.setattr(decoders, "ConvDecoder", tiny.LinearDecoder)
    plain = {"method__shift": 0.0, "method__jitter": 0.0} if name.startswith("supervised") else {}
    trainer, batch_at = start(name, data_dir, **plain)
    state, batch, options = trainer.init({}), batch_at(0), trainer.config.method

    output, seen = watched(trainer, state, batch, monkeypatch)
    formula = globals()[f"naive_{options.name}"]
    expected = formula(options, jax.device_get(state.params), batch, seen, output)
    assert output.loss == pytest.approx(expected, rel=2e-4)

    wide = Devices(jax.devices())
    on_eight = jax.jit(trainer.gradients)(jax.device_put(state, wide.replicated), wide.shard(batch))
    gradients, (output, _) = jax.device_get(on_eight)
    history = []
    for step in range(60):
        state, report = trainer.step(state, batch_at(step))
        history.append({k: float(v.total) for k, v in report.scalars.items()})
        if step == 0:
            assert_step_took(gradients, state)
    assert history[0]["loss"] == pytest.approx(output.loss, rel=1e-4)

    loss = [entry["loss"] for entry in history]
    assert np.mean(loss[-10:]) < 0.97 * np.mean(loss[:10])


def test_resnet18_has_the_same_gradients_and_statistics_on_1_and_8_devices(data_dir):
    trainer, batch_at = start("beca_infomse_resnet18", data_dir, model__backbone="resnet18")
    state, results = trainer.init({}), []
    for devices in (1, 8):
        mesh = Devices(jax.devices()[:devices])
        placed = jax.device_put(state, mesh.replicated), mesh.shard(batch_at(0))
        gradients, (output, statistics) = jax.jit(trainer.gradients)(*placed)
        results.append(jax.device_get((output.loss, statistics, gradients)))
    one, eight = results
    assert one[0] == pytest.approx(eight[0], rel=1e-5)
    for name, value in one[1].items():
        np.testing.assert_allclose(eight[1][name], value, atol=1e-4, err_msg=name)
    # Rounding tips a few ReLUs over, which moves a deep gradient by about 2%.
    for name, value in one[2].items():
        assert np.linalg.norm(eight[2][name] - value) < 0.05 * np.linalg.norm(value) + 1e-4, name


@pytest.mark.parametrize("backbone", ["tiny", "vit_tiny"])
def test_a_bfloat16_step_keeps_float32_state_and_nearly_the_same_loss(backbone, data_dir):
    name, fields = "beca_infomse_resnet18", {"model__backbone": backbone}
    exact, batch_at = start(name, data_dir, model__precision="float32", **fields)
    trainer, _ = start(name, data_dir, model__precision="bfloat16", **fields)
    before = trainer.init({})
    expected = float(jax.jit(lambda *a: exact.gradients(*a)[1][0].loss)(before, batch_at(0)))
    state, report = trainer.step(before, batch_at(0))
    assert all(value.is_deleted() for value in before.params.values())
    assert {value.dtype for value in state.model.values()} == {np.dtype("float32")}
    assert 0 < abs(float(report.scalars["loss"].total) - expected) < 0.03 * expected


@pytest.mark.parametrize("seed", range(4))
def test_an_equivariant_feature_gives_equal_outputs_under_any_flip_and_rotation(seed):
    rng = np.random.default_rng(seed)
    feature = np.float32(rng.normal(size=(32, 12)))
    turns = [
        transforms.orientation(rng.uniform(size=32) < 0.5, rng.uniform(-3, 3, 32)) for _ in "ab"
    ]
    z = [turned(feature, turn) for turn in turns]
    np.testing.assert_allclose(*equivariant.equalize(z, turns), atol=1e-5)


def test_where_turns_commute_each_view_gets_the_others_turn():
    rng = np.random.default_rng(0)
    z = np.float32(rng.normal(size=(2, 8, 12)))
    turns = [transforms.orientation(jnp.zeros(8, bool), rng.uniform(-1, 1, 8)) for _ in "ab"]
    expected = turned(z[0], turns[1]), turned(z[1], turns[0])
    np.testing.assert_allclose(equivariant.equalize(z, turns), expected, atol=1e-5)


def test_peclr_undoes_a_rotation_about_the_centroid():
    points = naive.unit(np.random.default_rng(0).normal(size=(4, 12))).reshape(4, 2, 6)
    turn, centroid = transforms.orientation(False, jnp.arange(4.0)), points.mean(-1, keepdims=True)
    z = (turn @ (points - centroid) + centroid).reshape(4, 12)
    np.testing.assert_allclose(peclr.undo_turn(z, turn), points.reshape(4, 12), atol=1e-5)


def test_prototypes_are_frozen_at_first_and_stay_unit_length(data_dir):
    trainer, batch_at = start("swat_resnet50", data_dir, per_epoch=2, optimizer__name="lars")
    state, seen = trainer.init({}), []
    for step in range(4):
        seen.append(np.array(state.params["prototypes"]))
        if step == 2:
            assert not np.any(state.optimizer[2].trace["prototypes"])
        state, _ = trainer.step(state, batch_at(step))
    np.testing.assert_array_equal(seen[0], seen[2])
    assert np.any(seen[2] != seen[3])
    np.testing.assert_allclose(np.linalg.norm(seen[3], axis=1), 1, atol=1e-6)


def test_a_collapse_is_reported_and_a_healthy_run_is_not(data_dir):
    trainer, batch_at = start("swat_resnet50", data_dir)

    def warnings(state):
        scalars = trainer.step(state, batch_at(0))[1].scalars
        return trainer.method.warnings({k: float(v.total) for k, v in scalars.items()})

    assert not warnings(trainer.init({}))
    blind = trainer.init({})
    blind.params["projector.output.kernel"] *= 0
    blind.params["projector.output.bias"] += 1
    assert "collapsed" in warnings(blind)[0]


def test_a_method_can_come_from_any_module():
    config = tiny_config("simclr_resnet18", method__name="gazejax.methods.beca")
    assert base.abstract(config, SIZE).needs == ()


@pytest.mark.parametrize("name", ["beca_resnet18", "beca_infomse_resnet18"])
def test_the_decoding_loss_ignores_the_targets_size_and_contrast(name):
    method = base.abstract(tiny_config(name), SIZE)
    target, decoded = np.random.default_rng(0).normal(0, 0.3, (2, 8, 6, 5, 3))
    decoded = (decoded + target / 2)[:, None]
    expected = float(method.decoding_loss(decoded, target)[0])
    larger = (3 * np.tile(pictures, (4, 3, 1)) for pictures in (decoded, target))
    assert method.decoding_loss(*larger)[0] == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize(
    ("name", "fields", "inert"),
    [
        ("beca_resnet18:xgaze", {}, False),
        ("beca_infomse_resnet18:xgaze", {}, False),
        ("beca_infomse_resnet18:xgaze", {"method__target": "face"}, False),
        ("beca_infomse_resnet18:xgaze", UNSCALED, True),
    ],
)
def test_the_papers_weights_act_and_an_inert_term_is_named(name, fields, inert, data_dir):
    trainer = Trainer(tiny_config(name, **fields), SIZE, Devices(jax.devices()[:1]), 1)
    batch = Loader(Faces(Dataset("synthetic", data_dir), SIZE), ["eyes"])(np.arange(16))
    output = jax.jit(lambda *a: trainer.gradients(*a)[1][0])(trainer.init({}), batch)
    scalars = jax.tree.map(float, output.scalars)
    assert inert or 0.03 < scalars["gradient_share/decoding"] < 0.97
    warnings = shares.InertTerms([]).warnings(scalars)
    assert ["the decoding term is inert" in warning for warning in warnings] == [True] * inert
    assert not shares.InertTerms([{"gradient_share/decoding": 0.5}]).warnings(scalars)


def test_a_gauge_reads_the_norm_of_its_terms_gradient():
    def loss(z, first, second):
        return jnp.sum(shares.gauged(z, first) ** 2) + 3 * jnp.sum(shares.gauged(z, second))

    z = np.float32([[1, 2], [2, 4]])
    gradient, *norms = jax.grad(loss, (0, 1, 2))(z, 0.0, 0.0)
    np.testing.assert_allclose(gradient, 2 * z + 3)
    assert norms == [10, 6]


def test_gazehubs_patches_and_an_original_release_give_the_same_target():
    method = base.abstract(tiny_config("beca_resnet18"), (224, 224))
    record = render_record(3, 224)
    original = {"face": record.face[None], "eye_corners": np.float32(record.eye_corners[None])}
    patches = np.uint8(np.round(255 * views.eyes(original)[0]))
    greys = (cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY) for patch in np.split(patches, 2))
    stored = np.vstack([cv2.equalizeHist(grey) for grey in greys])
    gazehub = {"eyes": np.repeat(stored[None, ..., None], 3, -1)}
    apart = np.abs(method.target(gazehub) - method.target(original)).mean()
    unequalised = np.abs(views.eyes(gazehub, 1.1) - views.eyes(original, 1.1)).mean()
    assert apart < min(0.05, unequalised / 2)


@pytest.mark.parametrize(
    "path",
    sorted([*loading.SHIPPED.glob("finetune*.py"), *loading.SHIPPED.glob("supervised*.py")]),
    ids=lambda p: p.stem,
)
def test_one_step_of_a_supervised_head_moves_as_one_of_16_features_would(path):
    method = base.abstract(loading.load(f"{path.stem}:xgaze"), SIZE)
    width, rate = method.encoder.features, 1e-3
    method.norm = None
    method.head = arrays.bind(
        method.head, {"kernel": np.full((width, 2), rate), "bias": np.zeros(2)}
    )
    np.testing.assert_allclose(method.gaze(jnp.ones((1, width))), 16 * rate, rtol=1e-4)
