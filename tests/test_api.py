"""From Python: arrays in, one file out, and a user's own method and backbone."""

import runpy
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from PIL import Image
from test_predict import LANDMARKS, photo, stand_in

import gazejax
from gazejax import cli, geometry
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.inference import export
from gazejax.inference.estimator import Estimator
from gazejax.inference.model import Model
from gazejax.media import crop_kinds
from gazejax.readout.embedder import Embedder
from gazejax.readout.fitting import Fitted

SMALL = {"model": {"backbone": "tiny", "weights": "none"}, "batch_size": 16, "steps": 4}


@pytest.fixture(scope="module")
def arrays(data_dir):
    dataset = Dataset("synthetic", data_dir)
    names = np.char.add("Participant", dataset.index["subject"])
    given = {name: dataset.index[name] for name in ("eye_corners", "gaze")}
    return {"faces": np.stack(dataset.images(range(500))), "subjects": names, **given}


def test_from_arrays_to_a_file_that_names_no_one(arrays, tmp_path):
    gaze, logged = arrays["gaze"].copy(), []
    gaze[:100] = np.nan
    data = gazejax.from_arrays(**arrays | {"gaze": gaze}, data_dir=tmp_path)
    assert data.index["has_gaze"].sum() == 400 and data.size == (32, 32)
    np.testing.assert_array_equal(data.index["gaze"][100:], gaze[100:])
    model = gazejax.pretrain(
        "simclr_resnet18",
        data,
        {"data.fold": np.int64(2), "log_every": 2},
        workdir=tmp_path / "W",
        callback=lambda step, scalars: logged.append({"step": step, **scalars}),
        method={"temperature": 0.2},
        **SMALL,
    )
    assert logged == model.run.workdir.metrics() and [entry["step"] for entry in logged] == [2, 4]
    assert model.run.config.method.temperature == 0.2
    result = gazejax.probe(model, shots="all")
    assert result["test_subjects"][:2] == ["Participant0002", "Participant0007"]
    test = np.flatnonzero(
        np.isin(arrays["subjects"], result["test_subjects"]) & data.index["has_gaze"]
    )
    faces = np.stack(data.images(test))
    errors = geometry.angular_error(model.predict(faces), gaze[test])
    assert errors.mean() == pytest.approx(result["error_deg"], abs=0.01)

    model.save(tmp_path / "model.gazejax")
    saved = (tmp_path / "model.gazejax").read_bytes()
    assert not any(word in saved for word in (b"Participant", b"arrays-", bytes(tmp_path)))
    loaded = gazejax.load(tmp_path / "model.gazejax")
    np.testing.assert_array_equal(loaded.predict(faces), model.predict(faces))
    assert loaded.fitted.crop == model.fitted.crop


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"faces": a["faces"] / 255}, "must be uint8"),
        (lambda a: {"faces": a["faces"].transpose(0, 3, 1, 2)}, "must be uint8"),
        (lambda a: {"subjects": a["subjects"][1:]}, "each of the 500"),
        (lambda a: {"gaze": np.degrees(a["gaze"])}, "look like degrees"),
        (lambda a: {"gaze": a["gaze"] * [1, -1]}, "yaw runs against"),
        (lambda a: {"gaze": a["gaze"].T}, r"shape \(500, 2\)"),
        (lambda a: {"eye_corners": a["eye_corners"] / 32}, "not shares"),
    ],
)
def test_arrays_that_cannot_be_right_are_refused(change, message, arrays, tmp_path):
    with pytest.raises(GazeError, match=message):
        gazejax.from_arrays(**arrays | change(arrays), data_dir=tmp_path)


def test_a_misspelt_field_is_named(tmp_path):
    with pytest.raises(GazeError, match="Did you mean batch_size"):
        gazejax.pretrain("simclr_resnet18", workdir=tmp_path, batchsize=3)


@pytest.fixture
def file(pretrained, tmp_path):
    cli.main(["export", f"--workdir={pretrained[0]}", f"--output={tmp_path}/model.gazejax"])
    return tmp_path / "model.gazejax"


def test_a_file_predicts_from_disk_or_a_repository(file, pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *a: asked.append(a) or str(file))
    Image.fromarray(photo()[:32, :32]).save("face.png")
    tables = []
    for model in (pretrained[0], file, "lab/gaze"):
        cli.main(["predict", "face.png", "--cropped", f"--model={model}"])
        tables.append(Path("predictions/predictions.csv").read_text())
    assert tables[0] == tables[1] == tables[2] and asked == [("lab/gaze", "model.gazejax")]
    with pytest.raises(GazeError, match="needs the work directory"):
        gazejax.probe(gazejax.load(file))


def test_a_file_that_is_damaged_or_newer_says_so(file):
    whole = file.read_bytes()
    newer = whole.replace(b'"gazejax_format":"1"', b'"gazejax_format":"2"')
    other = safetensors.numpy.save({"w": np.zeros(3)})
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    cases = {
        "not a whole": whole[:-100],
        "checksum": flipped,
        "Upgrade": newer,
        "not a gaze": other,
    }
    for message, data in cases.items():
        file.write_bytes(data)
        with pytest.raises(GazeError, match=message):
            gazejax.load(file)


@pytest.mark.parametrize(
    "crop",
    [crop_kinds.Band(size=128, level=True), crop_kinds.Normalised.usual(64, geometry.ETH_FACE)],
    ids=["band", "normalised"],
)
def test_the_onnx_example_cuts_the_crop_from_the_metadata(crop, pretrained, tmp_path):
    trained = gazejax.load(pretrained[0])
    size = (32, 64) if crop.kind == "band" else (32, 32)
    fitted = Fitted(trained.fitted.head, crop, labels=2)
    model = Model(Embedder(trained.embedder.model, size, False), trained.values, lambda: fitted)
    export.write(model, tmp_path / "model.onnx")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "onnx_gaze.py"))
    estimator = Estimator(model, stand_in)
    (pending,) = estimator.examine(photo(), [(LANDMARKS, None)])
    face, angles = example["gaze"](str(tmp_path / "model.onnx"), photo(), LANDMARKS)
    expected = np.asarray(Image.fromarray(pending.crop).resize(size[::-1], Image.Resampling.BOX))
    assert np.abs(face - expected.astype(int)).mean() < 2
    assert geometry.angular_error(angles, model.predict(pending.crop[None])[0]) < 0.5


def test_importing_is_light_and_gives_the_version():
    check = (
        "import sys, gazejax; assert 'jax' not in sys.modules; print(gazejax.__version__);"
        "import gazejax.models.encoder;"
        "assert not {'cv2', 'tensorflow_datasets'} & sys.modules.keys()"
    )
    version = subprocess.check_output([sys.executable, "-c", check], text=True)
    shown = subprocess.check_output([sys.executable, "-m", "gazejax", "--version"], text=True)
    assert shown == f"gazejax {version}" and version[0].isdigit()
