import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import timm_reference
from flax import nnx
from ml_collections import ConfigDict

from gazejax.errors import GazeError
from gazejax.models import arrays, decoders, kernels, layers, pooling, pretrained
from gazejax.models.encoder import Encoder


def abstract_encoder(backbone, size):
    model = ConfigDict({"backbone": backbone, "features": 0, "input": "face", "precision": "auto"})
    return nnx.eval_shape(lambda: Encoder(model, size, nnx.Rngs(0)))


@pytest.mark.parametrize(("backbone", "size"), timm_reference.CASES)
def test_features_match_pytorchs(backbone, size):
    encoder = abstract_encoder(backbone, size)
    try:
        values = pretrained.backbone_arrays(encoder, "imagenet")
    except GazeError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(str(error))
    encoder = arrays.bind(encoder, values)
    encoder.eval()
    features = nnx.jit(lambda model, x: model(x))(encoder, timm_reference.picture(size))
    expected = np.load(timm_reference.FEATURES_FILE)[f"{backbone} {size}"]
    np.testing.assert_allclose(features, expected, atol=1e-4, rtol=0)


def test_missing_weights_name_the_flag_that_trains_from_scratch(monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    for source in ("imagenet", str(tmp_path / "absent.safetensors")):
        with pytest.raises(GazeError, match=r"--config\.model\.weights=none"):
            pretrained.backbone_arrays(abstract_encoder("resnet18", (32, 32)), source)


def test_a_local_file_of_another_model_is_refused(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(3)}, tmp_path / "w.safetensors")
    with pytest.raises(GazeError, match="do not fit"):
        pretrained.backbone_arrays(
            abstract_encoder("tiny", (32, 32)), str(tmp_path / "w.safetensors")
        )


def assert_same_with_gradients(ours, reference, *inputs):
    def everything(function):
        output, pull_back = jax.vjp(function, *inputs)
        return output, *pull_back(jnp.cos(jnp.arange(output.size)).reshape(output.shape))

    results = jax.jit(lambda: (everything(ours), everything(reference)))()
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * np.abs(b).max())


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((12, 16, 32), 3, 1),
        ((11, 13, 32), 3, 1),
        ((2, 4, 32), 3, 1),
        ((2, 1, 5), 3, 1),
        ((96, 96, 2), 1, 1),
        ((7, 8, 5), 3, 2),
        ((9, 8, 3), 7, 2),
        ((5, 6, 4), 1, 2),
    ],
)
def test_the_cpu_convolution_is_xlas(shape, size, stride):
    def convolve(x, kernel):
        layer = layers.conv(shape[2], 6, nnx.Rngs(0), size=size, stride=stride)
        layer.kernel[...] = kernel
        return layer(x)

    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=s)) for s in ((2, *shape), (size, size, shape[2], 6)))
    portable = kernels.compiling_for(kernels.PORTABLE)(convolve)
    assert_same_with_gradients(convolve, portable, x, kernel)


@pytest.mark.parametrize("shape", [(8, 6), (7, 9)])
def test_our_pooling_is_xlas_even_with_ties(shape):
    x = np.float32(np.random.default_rng(0).integers(-3, 1, (2, *shape, 3)))
    portable = kernels.compiling_for(kernels.PORTABLE)(kernels.max_pool)
    assert_same_with_gradients(pooling.max_pool, portable, x)


@pytest.mark.parametrize("size", [(5, 8), (6, 7)])
def test_up_conv_is_a_transposed_convolution(size):
    layer = layers.UpConv(5, 2, size, nnx.Rngs(0))
    x = np.float32(np.random.default_rng(0).normal(size=(2, 3, 4, 5)))
    padded = np.zeros((2, 8, 10, 2))
    for i, j in np.ndindex(3, 4):
        stamp = np.einsum("nc,klco->nklo", x[:, i, j], layer.kernel[...])
        padded[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += stamp
    np.testing.assert_allclose(layer(x), padded[:, 1 : 1 + size[0], 1 : 1 + size[1]], atol=1e-5)


@pytest.mark.parametrize("size", [(72, 60), (64, 128), (224, 224)])
@pytest.mark.parametrize("decoder", [decoders.ConvDecoder, decoders.TransformerDecoder])
def test_decoders_reach_the_targets_size(decoder, size):
    decoded = jax.eval_shape(lambda: decoder(16, size, jnp.float32, nnx.Rngs(0))(jnp.ones((2, 16))))
    assert decoded.shape == (2, *size, 3)


def test_the_convolutional_decoder_has_seven_blocks_and_its_stated_size():
    decoder = nnx.eval_shape(lambda: decoders.ConvDecoder(16, (72, 60), jnp.float32, nnx.Rngs(0)))
    assert [up.size[0] for up in decoder.ups] == [2, 3, 5, 9, 18, 36, 72]
    count = sum(value.size for value in arrays.of(decoder, nnx.Param).values())
    assert count == pytest.approx(1.583e6, rel=1e-3)


def test_convolutions_from_scratch_take_kaimings_initialisation():
    kernel = layers.conv(32, 128, nnx.Rngs(0), size=3).kernel[...]
    assert float(kernel.std()) == pytest.approx((2 / (9 * 128)) ** 0.5, rel=0.02)


def test_smaller_patches_act_as_if_they_were_enlarged():
    rng = np.random.default_rng(0)
    kernel, patch = rng.normal(size=(16, 16, 3, 5)), rng.normal(size=(8, 8, 3))
    expected = np.tensordot(patch.repeat(2, 0).repeat(2, 1), kernel, 3)
    np.testing.assert_allclose(patch.ravel() @ pretrained._patch_weights(kernel, 8), expected)
