"""The command line's mistakes, every shipped config, and a run in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from gazejax import cli
from gazejax.config import defaults, loading
from gazejax.errors import GazeError
from gazejax.methods import base
from gazejax.parallel.mesh import Devices


@pytest.mark.parametrize("path", sorted(loading.SHIPPED.glob("*.py")), ids=lambda path: path.stem)
def test_a_shipped_config_loads_with_every_preset(path):
    demo = loading.load(path.stem)
    for preset, fields in defaults.PRESETS.items():
        config = loading.load(f"{path.stem}:{preset}")
        assert config.data.name == fields["name"]
        assert (config.method, config.model) == (demo.method, demo.model)
    assert base.abstract(loading.load(str(path)), (64, 64)).encoder.features in (
        4,
        16,
        192,
        512,
        2048,
    )


def test_the_papers_presets_keep_the_papers_values():
    beca, infomse = (loading.load(f"{name}_vit_tiny:xgaze") for name in ("beca", "beca_infomse"))
    assert (beca.method.gamma, beca.method.beta, beca.epochs, beca.steps) == (1, 0, 200, None)
    assert (infomse.method.gamma, infomse.method.beta) == (0, 0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=beca_vit"], "There is no config beca_vit. .* beca_vit_tiny"),
        (["--config=beca_vit_tiny:colombia"], "The preset is 'colombia'; choose from synthetic"),
        (["--config=beca_vit_tiny:gaze360"], "gazejax build gaze360"),
        (["--config=beca_vit_tiny", "--config.data.fodl=1"], "Did you mean data.fold"),
        (["--config=beca_vit_tiny", "--config.steps=many"], "steps=many"),
        (["--config=beca_vit_tiny", "--config.steps=-1"], "steps is -1"),
        (["--config=beca_vit_tiny", "--config.batch_size=0"], "batch_size is 0"),
        (["--config=beca_vit_tiny", "--config.batch_size=800"], "only 400 training images"),
        (["--config=beca_vit_tiny", "--config.batch_size=1000000000"], "the limit is 65,536"),
        (["--config=beca_vit_tiny", "--config.data.size=(20000,40000)"], "from 16 to 1024"),
        (["--config=beca_vit_tiny", "--config.probe.draws=100000"], "at most 1,000 draws"),
        (["--config=beca_vit_tiny", "--config.data.fold=7"], "no subject in fold 7"),
        (["--config=beca_vit_tiny", "--config.data.size=64"], "data.size"),
        (["--config=beca_vit_tiny", "--config.model.backbone=vgg"], "model.backbone is 'vgg'"),
        (["--config=beca_vit_tiny", "--config.method.name=byol"], "not a method"),
        (["--config=beca_vit_tiny", "--init=nowhere"], "not a gazejax work directory"),
        (["--config=beca_vit_tiny", "--stpes=1"], "stpes"),
        (["--config=imagenet_resnet18", "--config.steps=1"], "steps must be 0"),
    ],
)
def test_a_mistake_ends_in_one_message_and_writes_nothing(flags, message, data_dir, tmp_path):
    with pytest.raises(SystemExit, match=message):
        cli.main(["pretrain", *flags, f"--data_dir={data_dir}", f"--workdir={tmp_path}/run"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["xgaze", "columbia_band"])
@pytest.mark.parametrize("name", ["beca", "beca_infomse", "gazejax"])
def test_another_backbone_brings_its_learning_rate(name, preset):
    for one, other in (("resnet18", "vit_tiny"), ("vit_tiny", "resnet18")):
        shipped = loading.load(f"{name}_{other}:{preset}")
        flags = [f"--config.model.backbone={shipped.model.backbone}"]
        assert loading.load(f"{name}_{one}:{preset}", flags).optimizer == shipped.optimizer
        flags.append("--config.optimizer.learning_rate=0.5")
        assert loading.load(f"{name}_{one}:{preset}", flags).optimizer.learning_rate == 0.5


def test_epochs_replace_a_presets_steps_but_not_given_ones():
    assert loading.load("beca_vit_tiny", ["--config.epochs=3"]).steps is None
    assert loading.load("beca_vit_tiny", ["--config.steps=5", "--config.epochs=3"]).steps == 5


def test_the_last_value_of_a_field_wins():
    flags = ["--config.data.size=(32, 32)", "--config.data.size=(48, 48)"]
    assert loading.load("beca_vit_tiny", flags).data.size == (48, 48)


def test_a_batch_must_divide_over_the_mesh():
    with pytest.raises(GazeError, match="12 does not divide over 8 devices"):
        Devices(jax.devices()).check_batch(12)


def test_help_imports_no_jax():
    code = "import sys, gazejax.cli; sys.exit('jax' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_readmes_command_on_two_devices(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))
    config = Path(__file__).parents[1] / "configs" / "beca_vit_tiny.py"
    flags = loading.as_flags({"steps": 2, "data.size": (32, 32), "model.weights": "none"})
    command = [sys.executable, "-m", "gazejax.main", f"--config={config}", *flags, "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert "demo on synthetic faces" in lines[0] and "on 2 cpu device" in done.stdout
    result = json.loads(lines[-1])
    assert Path(result["workdir"]).parent == tmp_path / "runs"
    assert "Best and worst" in (Path(result["workdir"]) / "report.html").read_text()
    # Two steps teach nothing. test_learning.py shows that more do.
    assert (result["step"], result["count"], result["shots"]) == (2, 100, 100)
