"""Several processes and sharded state give what one device gives."""

import json
import math

import jax
import numpy as np
import pytest
import tiny
from conftest import tiny_config, tiny_flags
from processes import Process, assert_close_runs, coordinator

from benchmarks.compiled import arrays_in, collectives, traced_step
from gazejax import cli
from gazejax.errors import GazeError
from gazejax.media import paths
from gazejax.models import decoders
from gazejax.parallel.mesh import Devices
from gazejax.training.step import Trainer

RUNS = {
    "beca_infomse_resnet18": {"mesh__state_shards": 2},
    "swat_resnet50": {"method__hidden": 32, "method__prototypes": 8, "method__only": "rotate"},
    "barlow_twins_resnet18": {"method__hidden": 32},
}


def commands(folder, data_dir, **changes):
    shared = [f"--data_dir={data_dir}", "--json"]
    quiet = ["--no_report"]
    for name, fields in RUNS.items():
        flags = tiny_flags(**fields | changes, steps=3, log_every=1)
        yield [
            "pretrain",
            f"--config={name}",
            f"--workdir={folder / name}",
            *flags,
            *shared,
            *quiet,
        ]
    first = folder / next(iter(RUNS))
    yield ["probe", f"--workdir={first}", "--shots=all", *shared]
    plain = tiny_flags(steps=3, method__jitter=0.0, method__shift=0.0)
    tuned = ["--config=finetune_beca", f"--init={first}", f"--workdir={folder}/tuned"]
    yield ["finetune", *tuned, "--shots=20", *plain, *shared]


def results(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def test_two_processes_of_two_devices_match_one_device(data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(decoders, "ConvDecoder", tiny.LinearDecoder)
    job = ["--jobs", json.dumps([*commands(tmp_path / "many", data_dir)]), coordinator(), "2"]
    with Process(*job, "0", devices=2) as lead, Process(*job, "1", devices=2) as other:
        for command in commands(tmp_path / "one", data_dir, mesh__state_shards=1):
            cli.main(command)
        lead.ends_with(0)
        other.ends_with(0)
    for name in [*RUNS, "tuned"]:
        assert_close_runs(tmp_path / "many" / name, tmp_path / "one" / name, 1e-3)
        assert len(list((tmp_path / "many" / name / "tensorboard").iterdir())) == 1
    many, one = results(lead.text(1)), results(capsys.readouterr().out)
    assert len(many) == 5 and not results(other.text(1))
    for got, expected in zip(many, one, strict=True):
        # 500 images leave an uneven last batch.
        assert got["count"] == expected["count"] == 100 and got["shots"] == expected["shots"]
        assert got["error_by_subject"] == pytest.approx(expected["error_by_subject"], rel=0.01)
    # One row for its size; then half of a batch of 16, of 20 labels, and of an embedding's 64.
    assert "sizes of reads: [1, 8, 10, 32]" in other.text(2)


def test_state_shards_splits_weights_and_moments():
    mesh = Devices(jax.devices(), state_shards=4)
    shardings = Trainer(tiny_config("simclr_resnet18"), (32, 32), mesh, 1).shardings
    name = "encoder.backbone.stages.0.0.units.0.conv.kernel"
    for tree in (shardings.params, shardings.optimizer[0].mu, shardings.optimizer[0].nu):
        assert math.prod(tree[name].shard_shape((3, 3, 64, 64))) == 9 * 64 * 16
        assert tree["encoder.bottleneck.bias"].is_fully_replicated
    with pytest.raises(GazeError, match="state_shards is 3, which does not divide 8"):
        Devices(jax.devices(), state_shards=3)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("beca_infomse_resnet18", {"model__features": 2}),
        ("infomse_resnet18", {"method__target": "face", "model__features": 2}),
        ("swat_resnet50", {"method__hidden": 32}),
    ],
)
def test_no_device_gathers_pictures(name, fields, monkeypatch):
    monkeypatch.setattr(decoders, "ConvDecoder", tiny.LinearDecoder)
    config = tiny_config(name, batch_size=64, **fields)
    program = traced_step(config, (104, 88), Devices(jax.devices(), 2)).lower().compile().as_text()
    found = [(kind, shape) for kind, types in collectives(program) for _, shape in arrays_in(types)]
    assert {"all-reduce", "all-gather"} <= {kind for kind, _ in found}
    # Whatever else moves is a weight, a feature, or an equal share of each picture's pixels.
    assert max(np.prod(shape) for _, shape in found) < config.batch_size * 72 * 60 * 3 / 4


def test_a_plain_run_looks_for_no_cluster_and_half_an_address_is_refused(pretrained, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: pytest.fail("it looked"))
    cli.main(["probe", f"--workdir={pretrained[0]}"])
    with pytest.raises(SystemExit, match="Give all of --coordinator"):
        cli.main(["probe", f"--workdir={pretrained[0]}", "--process_id=1"])


def test_a_buckets_address_stays_as_it_is():
    assert str(paths.absolute("gs://bucket/run") / "run.json") == "gs://bucket/run/run.json"
    assert paths.absolute("run").is_absolute() and not paths.is_remote("run")
