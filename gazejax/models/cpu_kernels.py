"""Convolutions and attention as plain matrix products, for the CPU.

XLA's own CPU kernels are slow at weight gradients and on small maps: benchmarks/kernels.py measures
what each of these gains. Images are (N, H, W, C) and
kernels (k, k, C, O), with PyTorch's padding of k // 2.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from gazejax.models import pooling

# Winograd's F(4 x 4, 3 x 3), from Lavin and Gray (2016): 36 products for 16 outputs, not 144.
_INPUT, _KERNEL, _OUTPUT = (
    np.kron(rows, rows).astype(np.float32)
    for rows in (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        np.divide([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], 24),
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    )
)


# Layers of one shape are then traced and differentiated once.
@functools.partial(jax.jit, static_argnums=2)
def conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size, _, channels, _ = kernel.shape
    # Winograd's transforms pay off on wide layers and many pixels only, and need float32.
    is_large = min(x.shape[1:3]) >= 4 and math.prod(x.shape[:3]) >= 256 and channels >= 32
    tiled = is_large and x.dtype == jnp.float32
    if size == 3 and stride == 1 and tiled:
        return _winograd(x, kernel)
    return _unfolded(x, kernel, stride)


def _unfolded(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    if x.shape[-1] < 8 and len(kernel) > 1:
        # With few channels, copying whole rows of a window at once is what keeps this fast.
        height, pad = x.shape[1], len(kernel) // 2
        rows = jax.lax.optimization_barrier(_row_windows(x, len(kernel), stride))
        rows = jnp.pad(rows, ((0, 0), (pad, pad), (0, 0), (0, 0)))
        taps = [rows[:, i : i + height : stride] for i in range(len(kernel))]
    else:
        taps = pooling.taps(x, len(kernel), stride)
    windows = jnp.concatenate(taps, -1)
    products = windows.reshape(-1, windows.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return products.reshape(*windows.shape[:3], -1)


def _row_windows(x: jax.Array, size: int, stride: int) -> jax.Array:
    width = x.shape[2]
    x = jnp.pad(x, ((0, 0), (0, 0), (size // 2, size // 2), (0, 0)))
    return jnp.concatenate([x[:, :, j : j + width : stride] for j in range(size)], -1)


def _transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    return jnp.tensordot(matrix, x, 1)


def _input_tiles(x: jax.Array) -> jax.Array:
    """Overlapping 6 x 6 tiles in Winograd's basis, as (36, tiles, C)."""
    batch, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (1, 3 + -height % 4), (1, 3 + -width % 4), (0, 0)))
    # A tile is a 4 x 4 block, with two rows of the block below and two columns of the next.
    x = x.reshape(batch, -1, 4, x.shape[2] // 4, 4, channels).transpose(2, 4, 0, 1, 3, 5)
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], 0)
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], 1)
    return _transform(_INPUT, x.reshape(36, -1, channels))


def _untile(tiles: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    batch, height, width = shape[:3]
    rows, columns = math.ceil(height / 4), math.ceil(width / 4)
    y = _transform(_OUTPUT, tiles).reshape(4, 4, batch, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, 4 * rows, 4 * columns, -1)
    return y[:, :height, :width]


@jax.jit
def _winograd_forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    tiles, kernel = _input_tiles(x), _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    return _untile(tiles @ kernel, x.shape), (tiles, kernel)


@jax.custom_vjp
def _winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _winograd_forward(x, kernel)[0]


@jax.jit
def _winograd_backward(saved: tuple[jax.Array, ...], g: jax.Array) -> tuple[jax.Array, ...]:
    tiles, kernel = saved
    products = jax.ShapeDtypeStruct((*tiles.shape[:2], g.shape[-1]), g.dtype)
    (d_products,) = jax.linear_transpose(lambda p: _untile(p, g.shape), products)(g)
    d_kernel = _transform(_KERNEL.T, jnp.einsum("ptc,pto->pco", tiles, d_products))
    batch, height, width, _ = g.shape
    dx = _transform(_INPUT.T.copy(), d_products @ kernel.mT)
    dx = dx.reshape(6, 6, batch, math.ceil(height / 4), math.ceil(width / 4), -1).transpose(
        2, 3, 0, 4, 1, 5
    )
    dx = _add_overlaps(_add_overlaps(dx, 1), 3)
    dx = dx.reshape(batch, 4 * dx.shape[1], 4 * dx.shape[3], -1)[:, 1 : height + 1, 1 : width + 1]
    return dx, d_kernel.reshape(3, 3, *kernel.shape[1:])


def _add_overlaps(tiles: jax.Array, axis: int) -> jax.Array:
    """(..., n, 6, ...) tiles -> (..., n + 1, 4, ...) blocks, in one pass, unlike autodiff's."""
    own, shared = jnp.split(tiles, [4], axis + 1)
    before, after = [(0, 0)] * axis, [(0, 0)] * (4 - axis)
    own = jnp.pad(own, [*before, (0, 1), (0, 0), *after])
    return own + jnp.pad(shared, [*before, (1, 0), (0, 2), *after])


_winograd.defvjp(_winograd_forward, _winograd_backward)


def attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """`jax.nn.dot_product_attention`, with each head's matrices laid out whole in memory."""
    query, key, value = (part.swapaxes(1, 2) for part in (query, key, value))
    scores = jnp.matmul(query * query.shape[-1] ** -0.5, key.mT, preferred_element_type=jnp.float32)
    return (jax.nn.softmax(scores).astype(value.dtype) @ value).swapaxes(1, 2)
