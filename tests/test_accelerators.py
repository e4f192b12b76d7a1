"""What only an accelerator gets, lowered for one, and run on the CPU against the usual path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import tiny_config
from flax import nnx
from processes import assert_close_runs, steps_in, weights

from benchmarks import compiled
from gazejax.config import loading
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.data.sampler import Sampler
from gazejax.errors import GazeError
from gazejax.experiment import train_and_evaluate
from gazejax.models import arrays, backbones, kernels, vit
from gazejax.parallel.mesh import Devices
from gazejax.runs.workdir import Workdir
from gazejax.training import feeds
from gazejax.training.schedule import Schedule
from gazejax.training.step import Trainer

H100 = kernels.Hardware("gpu", has_fused_attention=True)


@pytest.fixture
def fused_calls(monkeypatch):
    """Stands in for cuDNN, which needs its plugin, with its rules for shapes."""
    attention, calls = jax.nn.dot_product_attention, []

    def checked(query, key, value, implementation=None, **options):
        if implementation == "cudnn":
            assert query.dtype == jnp.bfloat16 and query.shape[1] % 2 == key.shape[1] % 2 == 0
            assert options.keys() in ({"query_seq_lengths", "key_value_seq_lengths"}, set())
            calls.append(query.shape[1])
        return attention(query, key, value, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", checked)
    return calls


def distinct_configs():
    """Configs that differ only in their schedule, or in their backbone's depth, are one program."""
    programs = {}
    for file in sorted(loading.SHIPPED.glob("*.py")):
        config = loading.load(f"{file.stem}:xgaze")
        family = config.model.backbone.replace("50", "18")
        programs.setdefault((str(config.method), family, config.optimizer.name), file.stem)
    return [name for name in programs.values() if name != "imagenet_resnet18"]


@pytest.mark.parametrize("name", distinct_configs())
def test_a_config_lowers_for_a_gpu_and_a_tpu(name, fused_calls, monkeypatch):
    config = loading.load(f"{name}:xgaze", ["--config.steps=10", "--config.batch_size=8"])
    is_vit = config.model.backbone.startswith("vit")
    small = backbones.transformer(width=16, depth=2, heads=2) if is_vit else backbones.resnet((1,))
    shallow = backbones.Backbone(small)
    monkeypatch.setitem(
        backbones.BACKBONES, config.model.backbone.removesuffix("_mirrored"), shallow
    )
    for platform, hardware in (("cuda", H100), ("tpu", kernels.Hardware("tpu"))):
        with kernels.compiling_for(hardware):
            traced = compiled.traced_step(config, (64, 64), Devices())
            text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "bf16" in text
    assert bool(fused_calls) == is_vit
    # The TPU's program has no gather for each pixel of a picture.
    assert not [line for line in text.splitlines() if ".gather" in line and "x64x64x" in line]


def outputs_and_gradients(model, x):
    def loss(model):
        output = model(x).astype(jnp.float32)
        return jnp.sum(output * jnp.cos(jnp.arange(output.size)).reshape(output.shape)), output

    gradients, output = nnx.jit(nnx.grad(loss, has_aux=True))(model)
    return np.ravel(output), np.hstack([*map(np.ravel, jax.tree.leaves(gradients))])


def relative_errors(got, expected):
    return [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, expected, strict=True)]


def test_a_gpus_padded_bfloat16_transformer_is_the_float32_one(fused_calls):
    def made(dtype):
        """Every gain and offset differs from its start, so that folding one wrongly would show."""
        model, rng = vit.ViT(shape, (32, 32), dtype, nnx.Rngs(0)), np.random.default_rng(1)
        values = {
            k: v + np.float32(rng.normal(0, 0.2, v.shape)) * (v.ndim == 1)
            for k, v in arrays.of(model).items()
        }
        return arrays.bind(model, values)

    shape = vit.Shape(32, 3, 2, layer_scale=True)
    x = np.float32(np.random.default_rng(0).normal(size=(4, 32, 32, 3)))
    expected = outputs_and_gradients(made(jnp.float32), x)
    with kernels.compiling_for(H100):
        assert max(relative_errors(outputs_and_gradients(made(jnp.float32), x), expected)) < 1e-4
    with kernels.compiling_for(H100):
        model = made(kernels.compute_dtype("auto"))
        got = outputs_and_gradients(model, jnp.bfloat16(x))
    assert fused_calls == [6, 6]  # Five tokens, and one of padding.
    assert max(relative_errors(got, expected)) < 0.03


@pytest.mark.parametrize("bottleneck", [False, True])
def test_a_gpus_resnet_is_the_cpus_with_or_without_recomputing(bottleneck):
    x = np.float32(np.random.default_rng(0).normal(size=(4, 32, 32, 3)))

    def run():
        model = backbones.resnet((1, 1), bottleneck)((32, 32), jnp.float32, nnx.Rngs(0))
        model.stem.bn.scale[...] = jnp.linspace(-1, 1, 64)
        results = outputs_and_gradients(model, x)
        statistics = np.hstack([*arrays.of(model, nnx.BatchStat).values()])
        return (*results, statistics), str(jax.make_jaxpr(lambda x: nnx.clone(model)(x))(x))

    expected, _ = run()
    for memory in (1e12, 1e5):
        with kernels.compiling_for(kernels.Hardware("gpu", memory=memory)):
            got, program = run()
        assert ("remat" in program or "checkpoint" in program) == (memory < 1e9)
        assert max(relative_errors(got, expected)) < 2e-3


@pytest.mark.parametrize("count", [1, 8])
def test_resident_batches_are_the_loaders(count, data_dir, monkeypatch):
    monkeypatch.setattr(feeds, "_UPLOADED_AT_ONCE", 5)
    loader = Loader(Faces(Dataset("synthetic", data_dir), (32, 32)), ["eyes", "gaze", "person"])
    sampler, devices = Sampler(np.arange(7, 400, 3), 16, 0), Devices(jax.devices()[:count])
    feed = feeds.Resident(sampler, loader, devices, workers=0, steps=3)
    with feed.batches(5, 9, [range(5, 6), range(6, 9)]) as batches:
        one, three = batches
    assert one["face"].sharding.shard_shape(one["face"].shape)[0] == 16 // count
    np.testing.assert_equal(jax.device_get(one), loader(sampler[5]))
    np.testing.assert_equal({k: np.asarray(v[2]) for k, v in three.items()}, loader(sampler[8]))


def test_spans_cover_each_step_once_and_never_pass_over_the_hosts_work():
    rng = np.random.default_rng(0)
    for _ in range(200):
        steps, length, *periods = rng.integers(1, [90, 9, 30, 30, 30]).tolist()
        schedule = Schedule(steps, *periods, frozenset(rng.integers(0, 90, 2).tolist()))
        spans = list(schedule.spans(0, length))
        assert [step for span in spans for step in span] == list(range(steps))
        for step in (step for span in spans for step in span[1:]):
            assert all(step % period for period in periods) and step not in schedule.snapshots
        middle = len(spans) // 2
        assert list(schedule.spans(spans[middle].start, length)) == spans[middle:]


def test_several_steps_a_dispatch_and_streaming_train_and_log_alike(
    data_dir, tmp_path, monkeypatch
):
    fields = {"steps": 27, "log_every": 4, "checkpoint_every": 10, "optimizer__learning_rate": 1e-4}
    used, create = [], feeds.create
    monkeypatch.setattr(feeds, "create", lambda *a: used.append(create(*a)) or used[-1])
    ways = {"one": {}, "four": {"steps_per_dispatch": 4}, "streamed": {"data__cache_gb": 5e-4}}
    for name, way in ways.items():
        train_and_evaluate(
            tiny_config("simclr_resnet18", **fields, **way), tmp_path / name, data_dir
        )
        assert steps_in(tmp_path / name) == [10, 20, 27]
    assert [type(feed) for feed in used] == [feeds.Resident, feeds.Resident, feeds.Streamed]
    assert [entry["step"] for entry in Workdir(tmp_path / "four").metrics()] == [
        *range(4, 27, 4),
        27,
    ]
    np.testing.assert_equal(weights(tmp_path / "streamed"), weights(tmp_path / "one"))
    assert_close_runs(tmp_path / "four", tmp_path / "one", 1e-3)


def test_running_out_of_memory_names_the_remedy(data_dir, tmp_path, monkeypatch):
    def full(*_):
        raise jax.errors.JaxRuntimeError(
            "RESOURCE_EXHAUSTED: Out of memory while trying to allocate"
        )

    monkeypatch.setattr(Trainer, "_step", full)
    with pytest.raises(GazeError, match=r"Out of memory.*--config\.batch_size"):
        train_and_evaluate(tiny_config("simclr_resnet18"), tmp_path, data_dir)


def test_traffic_is_what_kernels_read_and_write():
    program = """
ENTRY %main {
  %x = bf16[10,4]{1,0} parameter(0)
  %conv = (f32[10,2]{1,0}, u8[999]{0}) custom-call(%x), custom_call_target="conv"
  %y = f32[10,2]{1,0} get-tuple-element(%conv), index=0
  ROOT %mask = pred[10]{0} fusion(%x, %y), kind=kLoop
}"""
    assert dict(compiled.kernels(program)) == {"%conv": 80 + 80, "%mask": 80 + 80 + 10}
