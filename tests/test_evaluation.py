"""Probes, fine-tuning and analysis, through the command line."""

import json
import shutil

import numpy as np
import pytest
from conftest import tiny_flags
from flax import nnx
from PIL import Image

from data_builders.synthetic import render_record
from gazejax import cli, geometry
from gazejax.data import splits
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.evaluation import analysis
from gazejax.evaluation.protocol import Evaluation, Target
from gazejax.models import arrays
from gazejax.readout import embedder, features, heads, paper_head, shots
from gazejax.runs import checkpoints
from gazejax.runs.run import Run


@pytest.fixture
def gazejax(capsys):
    def run(*arguments):
        cli.main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return run


@pytest.fixture
def workdir(pretrained, tmp_path):
    return shutil.copytree(pretrained[0], tmp_path / "moved")


def test_a_probe_needs_only_the_work_directory_and_embeds_once(
    gazejax, workdir, pretrained, monkeypatch
):
    result = gazejax("probe", "--workdir", workdir, "--shots=50")
    assert result["error_deg"] == pretrained[1]["error_deg"]
    named = [result[key] for key in ("split", "subset", "count", "seed", "shots", "draws")]
    assert named == ["fold 1 of 5", "face", 100, 0, 50, 20]
    assert np.mean(list(result["error_by_subject"].values())) == pytest.approx(result["error_deg"])

    monkeypatch.setattr(embedder, "Embedder", None)
    other_draws = gazejax("probe", "--workdir", workdir, "--shots=50", "--seed=1")
    assert 0 < abs(other_draws["error_deg"] - result["error_deg"]) < 1
    everything = gazejax("probe", "--workdir", workdir, "--shots=all", "--head=l1")
    assert (everything["shots"], everything["draws"]) == (400, 1)
    posed = gazejax("probe", "--workdir", workdir, "--shots=all", "--head_pose")
    assert posed["error_deg"] < 0.85 * posed["constant_error_deg"]


@pytest.mark.parametrize("limit", [1000, 100])
def test_features_are_the_encoders_own_whatever_the_padding(limit, workdir, monkeypatch):
    monkeypatch.setattr(features, "EMBEDDED_WHOLE", limit)
    evaluation = Evaluation(Run.open(workdir), Target())
    rows = np.array([499, 0, 250, 0])
    expected = checkpoints.load_method(evaluation.run).encoder(
        evaluation.loader(rows)["face"] / 255
    )
    np.testing.assert_allclose(evaluation.features(rows), expected, atol=1e-4)


@pytest.mark.parametrize("flags", [["--fold=2"], ["--split=person", "--fold=3"], ["--split=all"]])
def test_a_seen_subject_is_refused(gazejax, workdir, flags):
    with pytest.raises(SystemExit, match=r"has seen the subjects.*000[23]"):
        gazejax("probe", "--workdir", workdir, *flags)


def test_an_unseen_person_of_the_fold_can_be_left_out(gazejax, workdir):
    result = gazejax("probe", "--workdir", workdir, "--split=person", "--fold=6")
    assert result["test_subjects"] == ["0006"] and "0006" not in result["train_subjects"]


def test_seen_subjects_pass_from_run_to_run(gazejax, workdir, data_dir, tmp_path):
    def start_from(parent, child, **fields):
        flags = [*tiny_flags(steps=0, **fields), "--data_dir", data_dir, "--init", parent]
        return gazejax(
            "pretrain", "--config=simclr_resnet18", "--no_report", "--workdir", child, *flags
        )

    with pytest.raises(SystemExit, match="has seen the subjects 0002"):
        start_from(workdir, tmp_path / "leaky", data__fold=2)
    assert not (tmp_path / "leaky").exists()

    start_from(workdir, tmp_path / "child", data__subjects="3,4")
    child, parent = (
        checkpoints.load_method(Run.open(w)).encoder for w in (tmp_path / "child", workdir)
    )
    np.testing.assert_equal(arrays.of(child), arrays.of(parent))
    with pytest.raises(SystemExit, match="has seen the subjects 0002"):
        gazejax("probe", "--workdir", tmp_path / "child", "--fold=2")


def test_finetuning_on_few_labels_uses_the_probes_first_draw(gazejax, workdir, data_dir, tmp_path):
    tuned = tmp_path / "tuned"
    flags = ["--init", workdir, "--workdir", tuned, "--data_dir", data_dir, "--config.steps=3"]
    result = gazejax("finetune", "--config=beca_resnet18", "--shots=5", "--no_report", *flags)
    dataset = Dataset("synthetic", data_dir)
    pool = np.flatnonzero(np.arange(500) % 5 != 1)
    assert result["train_subjects"] == dataset.subjects(pool[splits.draw_shots(400, 5, 0)[0]])
    assert (result["head"], result["shots"]) == ("trained", 5)
    config = Run.open(tuned).config
    assert (config.name, config.model.backbone) == ("finetune_beca_few_shot", "tiny")

    method, test = checkpoints.load_method(Run.open(tuned)), np.arange(1, 500, 5)
    predicted = method.gaze(method.encoder(np.stack(dataset.images(test)) / 255))
    expected = geometry.angular_error(predicted, dataset.index["gaze"][test]).mean()
    assert gazejax("evaluate", "--workdir", tuned)["error_deg"] == pytest.approx(expected, abs=1e-3)
    pretrained = gazejax("evaluate", "--workdir", workdir)
    assert (pretrained["head"], pretrained["shots"]) == ("ridge", 400)


def test_semi_supervised_training_takes_whole_training_subjects(gazejax, data_dir, tmp_path):
    def run(subjects):
        flags = tiny_flags(steps=0, data__subjects=subjects, model__input="eyes")
        where = ["--workdir", tmp_path / subjects, "--data_dir", data_dir]
        return gazejax("finetune", "--config=finetune_swat_semi", "--no_report", *where, *flags)

    result = run("2,0013")
    assert (result["train_subjects"], result["shots"]) == (["0002", "0013"], 20)
    with pytest.raises(SystemExit, match="lists 6, who are not among the training subjects"):
        run("2,6")


def test_a_cross_dataset_probe_takes_its_labels_from_the_target(
    gazejax, workdir, data_dir, tmp_path
):
    lines = ["image,pitch_rad,yaw_rad"]
    for row in range(60):  # Other pictures than the run's.
        record, name = render_record(1000 + row, 32), f"{'abc'[row % 3]}/{row}.png"
        (tmp_path / "faces" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(record.face).save(tmp_path / "faces" / name)
        lines.append("{},{},{}".format(name, *record.gaze))
    (tmp_path / "faces" / "labels.csv").write_text("\n".join(lines))
    where = ["--data_dir", tmp_path / "data"]
    gazejax("build", "folder", "--source", tmp_path / "faces", "--size=48", *where)
    result = gazejax("probe", "--workdir", workdir, "--dataset=folder", "--shots=20", *where)
    assert (result["train_subjects"], result["test_subjects"]) == (["a", "c"], ["b"])


def test_analysis_breaks_the_probes_error_down(gazejax, workdir):
    result = gazejax("analyze", "--workdir", workdir)
    assert len(result["error_by_angle"]) == 4
    for bins in result["error_by_angle"].values():
        assert np.average(bins["error_deg"], weights=bins["count"]) == pytest.approx(
            result["error_deg"]
        )
    saved = json.loads((workdir / "analysis" / "analysis.json").read_text())
    assert np.shape(saved["tsne"]["points"]) == (100, 2)
    assert [step for step, _ in saved["curves"]["mse"]] == [2, 4, 6]
    assert len(list((workdir / "analysis").glob("*.png"))) == 6


def test_figure_3_is_of_test_people_at_the_saved_points(gazejax, workdir, data_dir):
    points = gazejax("analyze", "--workdir", workdir)["reconstruction_and_gaze"]
    assert [point["step"] for point in points] == [1, 2, 3, 4, 5, 6]
    assert len({point["mse"] for point in points}) == 6
    method, test = checkpoints.load_method(Run.open(workdir)), np.arange(1, 500, 5)
    batch = Loader(Faces(Dataset("synthetic", data_dir), (32, 32)), ["eyes"])(test)
    error = nnx.jit(lambda m: m.decoder(m.encoder(batch["face"] / 255)) - m.target(batch))(method)
    assert points[-1]["mse"] == pytest.approx(float(np.mean(error**2)), rel=1e-4)
    assert points[-1]["error_deg"] == pytest.approx(
        gazejax("probe", "--workdir", workdir)["error_deg"], abs=0.5
    )


@pytest.mark.parametrize("head", ["ridge", "l1", "paper"])
def test_a_whole_set_probe_that_streams_agrees_with_one_in_memory(
    head, gazejax, workdir, monkeypatch
):
    flags = ["probe", "--workdir", workdir, "--shots=all", f"--head={head}", "--head_pose"]
    expected = gazejax(*flags)
    for module in (shots, heads, paper_head):
        monkeypatch.setattr(module, "BLOCK", 256)
    assert gazejax(*flags)["error_deg"] == pytest.approx(expected["error_deg"], rel=0.04)


def test_the_bins_of_yaw_join_at_180_degrees():
    bins = analysis.error_by_angle(np.radians([-179, 179, 1]), np.array([1.0, 3, 7]))
    assert bins == {"degrees": [0, 180], "error_deg": [7, 2], "count": [1, 2]}
