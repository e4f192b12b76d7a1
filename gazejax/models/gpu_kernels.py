"""Norms and activations whose gradients pass over memory as few times as they can.

A GPU's step is bound by memory traffic. Left alone, XLA saves float32 intermediates for the
gradient. These are ordinary JAX operations that save only bfloat16 inputs, and compute the rest
again: each `optimization_barrier` keeps XLA from undoing that. benchmarks/compiled.py
counts what they gain.
"""

import functools

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

Pair = tuple[jax.Array, jax.Array]


def _gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(jnp.float32(x), approximate=False).astype(x.dtype)


gelu = jax.custom_vjp(_gelu)
gelu.defvjp(lambda x: (_gelu(x), x), lambda x, g: jax.vjp(_gelu, optimization_barrier(x))[1](g))


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def norm_products(
    x: jax.Array, kernels: list[jax.Array], biases: list[jax.Array | None], epsilon: float
) -> tuple[jax.Array, list[jax.Array]]:
    """(rows, D) x itself, for the residual stream, and standardised(x) @ kernel + bias for each."""
    return _norm_products_forward(x, kernels, biases, epsilon)[0]


def _norm_products_forward(
    x: jax.Array, kernels: list[jax.Array], biases: list[jax.Array | None], epsilon: float
) -> tuple[tuple[jax.Array, list[jax.Array]], tuple]:
    centred = jnp.float32(x) - jnp.float32(x).mean(-1, keepdims=True)
    y = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    y = y.astype(x.dtype)
    pairs = zip(kernels, biases, strict=True)
    products = [y @ kernel if bias is None else y @ kernel + bias for kernel, bias in pairs]
    return (x, products), (x, y, kernels, biases)


def _norm_products_backward(epsilon: float, saved: tuple, gradients: tuple) -> tuple:
    (x, y, kernels, biases), (g_stream, g_products) = saved, gradients
    g = g_products[0] @ kernels[0].T
    for g_product, kernel in zip(g_products[1:], kernels[1:], strict=True):
        g = g_product @ kernel.T + optimization_barrier(g)
    x, g = optimization_barrier((x, g))
    wide, g = jnp.float32(x), jnp.float32(g)
    # In this form the variance does not wait for the mean, and XLA makes one kernel of it all.
    mean = wide.mean(-1, keepdims=True)
    inverse = jax.lax.rsqrt(
        jnp.maximum(jnp.square(wide).mean(-1, keepdims=True) - mean**2, 0) + epsilon
    )
    exact = (wide - mean) * inverse
    dx = inverse * (g - g.mean(-1, keepdims=True) - exact * (g * exact).mean(-1, keepdims=True))
    d_kernels = [y.T @ g_product for g_product in g_products]
    # jnp.sum would make XLA write each gradient out in float32. Its reductions widen by themselves.
    pairs = zip(biases, g_products, strict=True)
    d_biases = [None if bias is None else jax.lax.reduce_sum(g, (0,)) for bias, g in pairs]
    return optimization_barrier((g_stream + dx).astype(x.dtype)), d_kernels, d_biases


norm_products.defvjp(_norm_products_forward, _norm_products_backward)


def moments(x: jax.Array) -> Pair:
    """The float32 mean and variance of each channel of (N, H, W, C), in one pass."""
    mean = jnp.float32(x).mean((0, 1, 2))
    return mean, jnp.maximum(jnp.square(jnp.float32(x)).mean((0, 1, 2)) - mean**2, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def batch_norm(
    x: jax.Array,
    scale: jax.Array,
    bias: jax.Array,
    shortcut: jax.Array | None,
    relu: bool,
    epsilon: float,
) -> tuple[jax.Array, Pair]:
    """relu(BatchNorm(x) + shortcut), each part if asked for, and the batch's moments."""
    return _batch_norm_forward(x, scale, bias, shortcut, relu, epsilon)[0]


def _batch_norm_forward(
    x: jax.Array,
    scale: jax.Array,
    bias: jax.Array,
    shortcut: jax.Array | None,
    relu: bool,
    epsilon: float,
) -> tuple[tuple[jax.Array, Pair], tuple]:
    mean, variance = moments(x)
    inverse = jax.lax.rsqrt(variance + epsilon)
    gain = scale * inverse
    offset = bias - mean * gain
    y = gain * x + offset
    y = y if shortcut is None else y + shortcut
    y = (jnp.maximum(y, 0) if relu else y).astype(x.dtype)
    y = optimization_barrier(y) if relu else y
    return (y, (mean, variance)), (x, None if shortcut is None else y, mean, inverse, gain, offset)


def _batch_norm_backward(relu: bool, _: float, saved: tuple, gradients: tuple) -> tuple:
    x, output, mean, inverse, gain, offset = saved
    g = gradients[0]
    if output is None:
        x, g = optimization_barrier((x, g))
    elif relu:
        g = jnp.where(output > 0, g, 0)

    def through_relu(x: jax.Array, g: jax.Array) -> jax.Array:
        is_masked = output is not None or not relu
        return jnp.float32(g) if is_masked else jnp.where(gain * x + offset > 0, jnp.float32(g), 0)

    # One pass for the two sums, and one for the gradient.
    passed = through_relu(x, g)
    d_bias, d_scale = passed.sum((0, 1, 2)), inverse * (passed * (x - mean)).sum((0, 1, 2))
    x, g, d_bias, d_scale = optimization_barrier((x, g, d_bias, d_scale))
    count = x.size // len(mean)
    dx = gain * (through_relu(x, g) - d_bias / count - (x - mean) * (inverse * d_scale / count))
    return dx.astype(x.dtype), d_scale, d_bias, None if output is None else g


batch_norm.defvjp(_batch_norm_forward, _batch_norm_backward)


@jax.custom_vjp
def relu(x: jax.Array) -> jax.Array:
    """Its gradient reads its output, so a product before it need not write its input."""
    return jnp.maximum(x, 0)


relu.defvjp(lambda x: (relu(x),) * 2, lambda y, g: (jnp.where(y > 0, g, 0),))


@jax.custom_vjp
def scale_then_relu(x: jax.Array, gain: jax.Array, offset: jax.Array) -> jax.Array:
    """relu(gain x + offset), for each channel of (N, H, W, C)."""
    return jnp.maximum(gain * x + offset, 0).astype(x.dtype)


def _scale_then_relu_backward(saved: tuple, g: jax.Array) -> tuple:
    x, gain, offset = optimization_barrier(saved)
    g = jnp.where(gain * x + offset > 0, jnp.float32(g), 0)
    return (gain * g).astype(x.dtype), (g * x).sum((0, 1, 2)), g.sum((0, 1, 2))


scale_then_relu.defvjp(
    lambda *inputs: (scale_then_relu(*inputs), inputs), _scale_then_relu_backward
)


@jax.custom_vjp
def mean_and_products(x: jax.Array) -> Pair:
    """Of (rows, C), in float32: the rows' mean, and the (C, C) mean of their outer products."""
    return jnp.float32(x).mean(0), jnp.matmul(x.T, x, preferred_element_type=jnp.float32) / len(x)


def _mean_and_products_backward(x: jax.Array, gradients: Pair) -> tuple[jax.Array]:
    g_mean, g_products = (g / len(x) for g in gradients)
    return (x @ (g_products + g_products.T).astype(x.dtype) + g_mean.astype(x.dtype),)


mean_and_products.defvjp(lambda x: (mean_and_products(x), x), _mean_and_products_backward)


def widening_conv_norm(
    x: jax.Array, kernel: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, Pair]:
    """BatchNorm(x @ kernel) of (rows, C), and its moments, as one product.

    The output's mean is m W, and its variance the diagonal of W^T S W, where m and S are the narrow
    input's mean and covariance. So the wide output is never written before it is normalised.
    """
    mean, products = mean_and_products(x)
    with jax.default_matmul_precision("highest"):
        covariance = products - jnp.outer(mean, mean)
        mean, variance = mean @ kernel, jnp.maximum(((covariance @ kernel) * kernel).sum(0), 0)
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    y = x @ (kernel * gain).astype(x.dtype) + (bias - mean * gain).astype(x.dtype)
    return y, (mean, variance)
