"""Exports against the model itself, in the runtimes that they are for."""

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import timm_reference
from flax import nnx
from ml_collections import ConfigDict

import gazejax
from gazejax import cli, geometry
from gazejax.errors import GazeError
from gazejax.inference import export
from gazejax.inference.model import Model
from gazejax.media import crop_kinds
from gazejax.models import arrays, backbones
from gazejax.models import pretrained as timm_weights
from gazejax.models.encoder import Encoder
from gazejax.readout.embedder import Embedder
from gazejax.readout.fitting import Fitted
from gazejax.readout.heads import Heads

RNG = np.random.default_rng(0)


def assert_exports_match(model, folder):
    for name in ("model.onnx", "model.stablehlo"):
        export.write(model, folder / name)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (given,) = session.get_inputs()
    assert (given.type, given.shape) == ("tensor(uint8)", ["N", *model.size, 3])
    stablehlo = jax.export.deserialize(bytearray((folder / "model.stablehlo").read_bytes()))
    for count in (1, 3):
        faces = RNG.integers(0, 256, (count, *model.size, 3), np.uint8)
        for gaze in (session.run(None, {"faces": faces})[0], stablehlo.call(faces)):
            assert geometry.angular_error(gaze, model.predict(faces)).max() < 0.01


def test_a_runs_export_matches_it(pretrained, tmp_path):
    assert_exports_match(gazejax.load(pretrained[0]), tmp_path)
    with pytest.raises(SystemExit, match=r"must end in \.gazejax or \.onnx"):
        cli.main(["export", f"--workdir={pretrained[0]}", f"--output={tmp_path}/model.pt"])


@pytest.mark.parametrize(
    "build",
    [
        backbones.transformer(width=24, depth=2, heads=2, patch=14, layer_scale=True),
        backbones.resnet((1, 1), bottleneck=True),
    ],
    ids=["vit", "bottlenecks"],
)
def test_other_backbones_grey_input_and_a_vector_head_export(build, tmp_path, monkeypatch):
    monkeypatch.setitem(backbones.BACKBONES, "other", backbones.Backbone(build))
    fields = ConfigDict({"backbone": "other", "features": 16, "input": "face"})
    embedder = Embedder(fields, (40, 56), grey=True)
    values = {
        name: np.float32(RNG.normal(name.endswith(("var", "scale")), 0.05, value.shape))
        for name, value in arrays.of(embedder.encoder).items()
    }
    # It looks backwards, where arctan alone would be half a turn off.
    head = Heads(RNG.normal(size=(1, 16, 3)) / 10, np.array([[[0.5, 0, 2]]]))
    fitted = Fitted(head, crop_kinds.AsGiven(size=56, grey=True), labels=2)
    assert_exports_match(Model(embedder, values, lambda: fitted), tmp_path)


@pytest.mark.parametrize("backbone", ["resnet18", "vit_tiny"])
def test_timms_own_weights_come_back_as_timm_saved_them(backbone):
    fields = ConfigDict({"backbone": backbone, "features": 0, "input": "face", "precision": "auto"})
    encoder = nnx.eval_shape(lambda: Encoder(fields, (224, 224), nnx.Rngs(0)))
    try:
        original = timm_weights.read_weights(f"timm/{timm_reference.MODELS[backbone]}")
    except GazeError as error:
        pytest.skip(str(error))
    encoder = arrays.bind(encoder, timm_weights.backbone_arrays(encoder, "imagenet"))
    written = safetensors.numpy.load(safetensors.numpy.save(timm_weights.timm_tensors(encoder)))
    assert written.keys() == {key for key in original if not key.startswith(("fc.", "head."))}
    for key, value in written.items():
        assert value.shape == original[key].shape, key
        if "num_batches" not in key:
            np.testing.assert_allclose(value, original[key], atol=1e-6, err_msg=key)
