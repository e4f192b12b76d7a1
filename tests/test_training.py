"""Whole runs: what they leave behind, resuming, and stopping."""

import json
import os
import shutil
import signal

import jax
import numpy as np
import pytest
import tiny
from conftest import tiny_config
from orbax.checkpoint import v1 as ocp
from processes import steps_in, weights

from data_builders.base import Options
from data_builders.build import build
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.experiment import train_and_evaluate
from gazejax.models import decoders
from gazejax.runs.resume import folder_name
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir
from gazejax.training.logs import Logs
from gazejax.training.step import Trainer

NAME = "beca_infomse_resnet18"


def test_a_run_leaves_its_config_logs_and_subjects(pretrained):
    path, result = pretrained
    run, workdir = Run.open(path), Workdir(path)
    assert run.checkpoints.steps() == [2, 4, 6] and run.finished()
    assert run.config.method.name == "beca"
    assert [entry["step"] for entry in workdir.metrics()] == [2, 4, 6]
    assert {"info_nce", "info_mse", "mse", "online_error_deg"} <= workdir.metrics()[-1].keys()
    (events,) = (path / "tensorboard").iterdir()
    assert b"reconstruction" in events.read_bytes() and b"info_mse" in events.read_bytes()

    assert result["test_subjects"] == [f"{n:04d}" for n in range(1, 50, 5)]
    stamped = ocp.checkpointables_metadata(workdir.path / "checkpoints" / "6").custom_metadata
    assert stamped["seen_subjects"] == {"synthetic": result["train_subjects"]}
    assert not set(result["train_subjects"]) & set(result["test_subjects"])


def test_sigterm_saves_and_the_rerun_ends_on_the_same_bits(
    pretrained, data_dir, tmp_path, monkeypatch
):
    config, write = tiny_config(NAME, checkpoint_every=100), Logs.write

    def write_and_signal(*args):
        os.kill(os.getpid(), signal.SIGTERM)
        return write(*args)

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(Logs, "write", write_and_signal)
        train_and_evaluate(config, tmp_path, data_dir)
    assert stop.value.code == 143 and steps_in(tmp_path) == [0, 3]
    result = train_and_evaluate(config, tmp_path, data_dir)
    np.testing.assert_equal(weights(tmp_path), weights(pretrained[0]))
    assert result["error_deg"] == pretrained[1]["error_deg"]


def test_pretraining_reads_no_label_and_no_test_subject(
    pretrained, data_dir, tmp_path, monkeypatch
):
    shutil.copytree(data_dir, tmp_path / "data")
    dataset = Dataset("synthetic", tmp_path / "data")
    np.savez(
        dataset.path / "index.npz",
        **dataset.index | {"has_gaze": np.zeros(500, bool), "gaze": np.ones((500, 2))},
    )
    read, images = set(), Dataset.images
    monkeypatch.setattr(
        Dataset, "images", lambda self, rows: read.update(rows) or images(self, rows)
    )
    result = train_and_evaluate(tiny_config(NAME), tmp_path / "run", tmp_path / "data")
    assert "error_deg" not in result
    np.testing.assert_equal(weights(tmp_path / "run"), weights(pretrained[0]))
    assert read and not set(dataset.subjects(list(read))) & set(pretrained[1]["test_subjects"])


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(
    data_dir, tmp_path, monkeypatch
):
    start = Trainer.__init__

    def poisoned(trainer, *arguments):
        start(trainer, *arguments)
        take_step = trainer.step

        def step(state, batch):
            if int(state.step) == 3:
                state.params["encoder.bottleneck.bias"] *= np.nan
            return take_step(state, batch)

        trainer.step = step

    monkeypatch.setattr(Trainer, "__init__", poisoned)
    with pytest.raises(GazeError, match=r"non-finite at step 4.*of step 2"):
        train_and_evaluate(tiny_config(NAME, checkpoint_every=2), tmp_path, data_dir)
    assert steps_in(tmp_path) == [0, 2]
    assert all(np.isfinite(value).all() for value in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data__fold": 2}, "data.fold was 1 and is now 2"),
        ({"method__c": 1.0}, "method.c was"),
        ({"model__features": 8}, "model.features was 16"),
        ({"optimizer__learning_rate": 0.1}, "learning_rate was"),
        ({"steps": 2}, "past steps=2"),
    ],
)
def test_another_run_is_refused_and_nothing_is_overwritten(fields, message, pretrained, data_dir):
    before = (pretrained[0] / "config.json").read_text()
    with pytest.raises(GazeError, match=message):
        train_and_evaluate(tiny_config(NAME, **fields), pretrained[0], data_dir)
    assert (pretrained[0] / "config.json").read_text() == before


def test_rebuilt_records_are_refused_on_resuming(pretrained, tmp_path):
    build("synthetic", data_dir=tmp_path, options=Options(size=32, count=100))
    with pytest.raises(GazeError, match="rebuilt with other contents"):
        train_and_evaluate(tiny_config(NAME), pretrained[0], tmp_path)


def test_a_directory_of_release_0_1_resumes_and_a_newer_format_gets_a_message(
    pretrained, data_dir, tmp_path
):
    shutil.copytree(pretrained[0], tmp_path, dirs_exist_ok=True)
    workdir = Workdir(tmp_path)
    workdir.write_json(
        "config.json", {k: v for k, v in workdir.read_json("config.json").items() if k != "mesh"}
    )
    shutil.rmtree(workdir.path / "checkpoints" / "6")
    # That release saved device arrays, and no checksums.
    parts = jax.device_put(ocp.load_checkpointables(workdir.path / "checkpoints" / "4"))
    stamp = {"seen_subjects": Run.open(tmp_path).seen_subjects}
    ocp.save_checkpointables(
        workdir.path / "checkpoints" / "4", parts, overwrite=True, custom_metadata=stamp
    )
    train_and_evaluate(tiny_config(NAME), tmp_path, data_dir)
    np.testing.assert_equal(weights(tmp_path), weights(pretrained[0]))
    assert not (tmp_path / "damaged").exists()

    (tmp_path / "run.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(GazeError, match="Upgrade"):
        weights(tmp_path)


def test_a_run_of_format_1_resumes_with_the_loss_that_it_had(
    data_dir, tmp_path, capsys, monkeypatch
):
    """Its short presets had these values, and its config lacked the fields that say so."""
    monkeypatch.setattr(decoders, "ConvDecoder", tiny.LinearDecoder)
    old = {"beta": 4.0, "c": 200.0, "standardize": True, "equalize": False, "scaled": False}
    config = tiny_config(NAME, checkpoint_every=2, **{f"method__{k}": v for k, v in old.items()})
    train_and_evaluate(config, tmp_path / "whole", data_dir)
    workdir = Workdir(shutil.copytree(tmp_path / "whole", tmp_path / "cut"))
    fields, run = workdir.read_json("config.json"), workdir.read_json("run.json")
    del fields["snapshots"], fields["method"]["equalize"], fields["method"]["scaled"]
    del run["first_format"]
    workdir.write_json("config.json", fields)
    workdir.write_json("run.json", run | {"format_version": 1})
    shutil.rmtree(workdir.path / "checkpoints" / "6")

    train_and_evaluate(tiny_config(NAME), workdir.path, data_dir)
    assert "keeps method.beta=4.0" in capsys.readouterr().out
    np.testing.assert_equal(weights(workdir.path), weights(tmp_path / "whole"))


def test_the_default_folder_follows_what_is_learned():
    name = folder_name(tiny_config(NAME))
    assert folder_name(tiny_config(NAME, log_every=1)) == name
    assert (
        folder_name(tiny_config(NAME, data__fold=2))
        != name
        != folder_name(tiny_config(NAME, steps=0))
    )
