"""Max pooling whose gradient reads one saved byte an output: which of its nine inputs won."""

import functools

import jax
import jax.numpy as jnp
import numpy as np


def taps(x: jax.Array, size: int, stride: int, fill: float = 0) -> list[jax.Array]:
    """What each position of a size x size window sees, in row order."""
    height, width = x.shape[1:3]
    pad = (size // 2, size // 2)
    x = jnp.pad(x, ((0, 0), pad, pad, (0, 0)), constant_values=fill)
    return [
        x[:, i : i + height : stride, j : j + width : stride]
        for i in range(size)
        for j in range(size)
    ]


@jax.custom_vjp
def max_pool(x: jax.Array) -> jax.Array:
    """3 x 3 at stride 2. Of equal values the first gets the gradient, as in PyTorch."""
    return functools.reduce(jnp.maximum, taps(x, 3, 2, -np.inf))


def _max_pool_forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    y = max_pool(x)
    winner = jnp.zeros(y.shape, jnp.int8)
    for index, tap in reversed(list(enumerate(taps(x, 3, 2, -np.inf)))):
        winner = jnp.where(tap == y, index, winner)
    # Or XLA would read x again, in the backward pass, to find the winners.
    y, winner = jax.lax.optimization_barrier((y, winner))
    return y, (winner, x[..., :0])


def _max_pool_backward(saved: tuple[jax.Array, ...], g: jax.Array) -> tuple[jax.Array]:
    winner, like_input = saved
    batch, rows, columns, channels = g.shape
    g, winner = (jnp.pad(a, ((0, 0), (0, 1), (0, 1), (0, 0))) for a in (g, winner))
    # An even pixel is the centre of one window. An odd one ends a window and starts the next.
    windows_of = ([(0, 1)], [(0, 2), (1, 0)])

    def phase(odd_row: int, odd_column: int) -> jax.Array:
        won = [
            jnp.where(winner == 3 * i + j, g, 0)[:, down : down + rows, right : right + columns]
            for down, i in windows_of[odd_row]
            for right, j in windows_of[odd_column]
        ]
        return functools.reduce(jnp.add, won)

    dx = jnp.stack([jnp.stack([phase(i, 0), phase(i, 1)], 3) for i in (0, 1)], 2)
    dx = dx.reshape(batch, 2 * rows, 2 * columns, channels)
    return (dx[:, : like_input.shape[1], : like_input.shape[2]],)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)
