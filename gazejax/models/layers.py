"""Flax's layers with PyTorch's conventions, and with the kernels that suit the hardware."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import kernels

# PyTorch's default for linear and convolutional weights.
default_init = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
# He et al. (2015), as torchvision and timm start a ResNet's convolutions.
kaiming_init = nnx.initializers.variance_scaling(2, "fan_out", "normal")


def _in_inputs_type(arrays: Any, dtype: Any = None, **_: Any) -> Any:
    """A layer computes in its input's type, though its weights are float32."""
    return tuple(None if array is None else array.astype(arrays[0].dtype) for array in arrays)


def linear(inputs: int, outputs: int, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.Linear:
    return nnx.Linear(
        inputs,
        outputs,
        use_bias=bias,
        kernel_init=default_init,
        promote_dtype=_in_inputs_type,
        rngs=rngs,
    )


def conv(
    inputs: int,
    outputs: int,
    rngs: nnx.Rngs,
    *,
    size: int,
    stride: int = 1,
    init: nnx.Initializer = kaiming_init,
) -> nnx.Conv:
    """A size x size convolution of (N, H, W, C) images, with no bias and a padding of size // 2."""
    return nnx.Conv(
        inputs,
        outputs,
        kernel_size=(size, size),
        strides=stride,
        padding=size // 2,
        use_bias=False,
        kernel_init=init,
        conv_general_dilated=kernels.conv,
        promote_dtype=_in_inputs_type,
        rngs=rngs,
    )


class UpConv(nnx.Module):
    """PyTorch's ConvTranspose2d(kernel 3, stride 2, padding 1), with no bias, cut to `size`.

    Each input pixel gives its 2 x 2 output pixels in one product, so no zeros are inserted.
    """

    def __init__(self, inputs: int, outputs: int, size: tuple[int, int], rngs: nnx.Rngs):
        self.kernel = nnx.Param(kaiming_init(rngs.params(), (3, 3, inputs, outputs)))
        self.size = size

    def __call__(self, x: jax.Array) -> jax.Array:
        batch, height, width, channels = x.shape
        x = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))
        neighbours = [x[:, i : i + height, j : j + width] for i in (0, 1) for j in (0, 1)]
        # Output phase p takes tap p + 1 - 2 n from neighbour n; tap -1 is the zero padding.
        kernel = jnp.pad(self.kernel[...], ((1, 0), (1, 0), (0, 0), (0, 0)))
        kernel = kernel.reshape(2, 2, 2, 2, channels, -1)[::-1, :, ::-1]
        kernel = kernel.transpose(0, 2, 4, 1, 3, 5).reshape(4 * channels, -1)
        y = jnp.concatenate(neighbours, -1) @ kernel.astype(x.dtype)
        y = y.reshape(batch, height, width, 2, -1).swapaxes(2, 3)
        return y.reshape(batch, 2 * height, 2 * width, -1)[:, : self.size[0], : self.size[1]]


def batch_norm(
    features: int, dtype: DTypeLike, rngs: nnx.Rngs, *, affine: bool = True
) -> nnx.BatchNorm:
    return nnx.BatchNorm(
        features, momentum=0.9, use_scale=affine, use_bias=affine, dtype=dtype, rngs=rngs
    )
