import os
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

# Bits, types and device counts are the CPU's, also where there is a GPU.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
# The order of a sum follows XLA's number of threads, which is at least its number of devices.
# With this, the processes that tests start give the same bits as this one.
os.environ["NPROC"] = "8"
# The tests compile much and run little. Processes that they start inherit this.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import tiny  # noqa: E402

from data_builders.base import Options  # noqa: E402
from data_builders.build import build  # noqa: E402
from gazejax import errors, experiment  # noqa: E402
from gazejax.config import loading  # noqa: E402
from gazejax.models import backbones  # noqa: E402
from gazejax.parallel import mesh  # noqa: E402

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
SHARED_MODELS = SHARED_DATA.with_name("models")
# With this set, no test can download them.
os.environ["GAZEJAX_FACE_MODELS"] = str(SHARED_MODELS)


@pytest.fixture(scope="session", autouse=True)
def small_world(tmp_path_factory):
    """A one-block ResNet, runs on one device, and a compilation cache that the tests share."""
    cache = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", cache)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
        patch.setitem(backbones.BACKBONES, "tiny", tiny.BACKBONE)
        patch.setattr(errors, "RETRY_SECONDS", (0, 0, 0))
        patch.setattr(mesh, "all_devices", lambda: jax.devices()[:1])
        yield


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """500 synthetic faces of 50 people, 32 pixels square."""
    path = tmp_path_factory.mktemp("data")
    build("synthetic", data_dir=path, options=Options(size=32, count=500))
    return path


@pytest.fixture(scope="session")
def face_models():
    if not SHARED_MODELS.is_dir():
        pytest.skip(f"the face models are not in {SHARED_MODELS}")


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the real images are not in {SHARED_DATA}")
    return SHARED_DATA


def tiny_flags(**fields):
    """Flags for a run that compiles in seconds. Write a field's dots as __."""
    small = {
        "model.backbone": "tiny",
        "model.weights": "none",
        "data.size": (),
        "batch_size": 16,
        "steps": 6,
        "log_every": 2,
        "probe.shots": 50,
    }
    return loading.as_flags(small | {name.replace("__", "."): v for name, v in fields.items()})


def assert_step_took(gradients, state):
    """After one step, Adam's first moment is a tenth of the gradient. Each array is compared."""
    moments = jax.device_get(optax.tree.get(state.optimizer, "mu"))
    whole = np.linalg.norm(np.hstack([np.ravel(moment) for moment in moments.values()]))
    for name in gradients.keys() - {"prototypes"}:  # Those are frozen at first.
        difference = np.linalg.norm(gradients[name] / 10 - moments[name])
        assert difference < 0.02 * np.linalg.norm(moments[name]) + 1e-4 * whole, name


def tiny_config(name, **fields):
    return loading.load(name, tiny_flags(**fields))


@pytest.fixture(scope="session")
def pretrained(data_dir, tmp_path_factory):
    """A finished BeCa-InfoMSE run: its work directory, which tests must not change, and result."""
    workdir = tmp_path_factory.mktemp("pretrained")
    config = tiny_config("beca_infomse_resnet18", checkpoint_every=2)
    return workdir, experiment.train_and_evaluate(config, workdir, data_dir)
