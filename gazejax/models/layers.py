"""Layers with PyTorch's conventions. Every choice by platform is made here."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gazejax.errors import one_of
from gazejax.models import cpu_kernels

# PyTorch's default for linear and convolutional weights.
default_init = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
# He et al. (2015), as torchvision and timm start a ResNet's convolutions.
kaiming_init = nnx.initializers.variance_scaling(2, "fan_out", "normal")


_portable = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced here uses the standard operations that an accelerator gets."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _portable.get()


def compute_dtype(precision: str) -> DTypeLike:
    """The activations' type. XLA's CPU backend is slower in bfloat16 than in float32."""
    types = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}
    types["auto"] = jnp.float32 if on_cpu() else jnp.bfloat16
    return types[one_of(precision, types, "model.precision")]


def conv(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    kernel = kernel.astype(x.dtype)
    if on_cpu():
        return cpu_kernels.conv(x, kernel, stride)
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def max_pool(x: jax.Array) -> jax.Array:
    if on_cpu():
        return cpu_kernels.max_pool(x)
    return nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def matmul(x: jax.Array, weights: jax.Array) -> jax.Array:
    weights = weights.astype(x.dtype)
    return cpu_kernels.matmul(x, weights) if on_cpu() else x @ weights


class Linear(nnx.Module):
    """A dense layer that computes in its input's type."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, bias: bool = True):
        self.kernel = nnx.Param(default_init(rngs.params(), (inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        y = matmul(x, self.kernel[...])
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)


class Conv(nnx.Module):
    """A convolution with no bias that computes in its input's type."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int,
        rngs: nnx.Rngs,
        init: nnx.Initializer = kaiming_init,
    ):
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs)))
        self.stride = stride

    def __call__(self, x: jax.Array) -> jax.Array:
        return conv(x, self.kernel[...], self.stride)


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
        y = matmul(jnp.concatenate(neighbours, -1), kernel)
        y = y.reshape(batch, height, width, 2, -1).swapaxes(2, 3)
        return y.reshape(batch, 2 * height, 2 * width, -1)[:, : self.size[0], : self.size[1]]


def batch_norm(
    features: int, dtype: DTypeLike, rngs: nnx.Rngs, *, affine: bool = True
) -> nnx.BatchNorm:
    return nnx.BatchNorm(
        features, momentum=0.9, use_scale=affine, use_bias=affine, dtype=dtype, rngs=rngs
    )
