"""The papers' own probes: standardised features, a linear layer and an L1 loss, trained by Adam."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gazejax.readout.shots import BLOCK, Shots
from gazejax.readout.solvers import Solution

FOLDS = 5
# Training ends once no head's held-out error has fallen for this many epochs.
PATIENCE = 100


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The rate follows a cosine down to `final_rate`. Calling a schedule fits heads with it.

    With `stops_early`, `epochs` is only the most, and cross-validation chooses how many. So it does
    on any schedule with under two labels a feature, where training on would only interpolate them.
    """

    batch: int
    epochs: int
    rate: float
    final_rate: float
    weight_decay: float = 0.0
    stops_early: bool = False

    def __call__(self, shots: Shots) -> Solution:
        draws, _, width = shots.scaling[0].shape
        validated = not shots.streamed and (self.stops_early or shots.count < 2 * width)
        # Head 0 has every label. Each of the others lacks one fold, and is scored on it.
        shape = (draws, width + 1, 1 + FOLDS * validated, shots.targets.shape[2])
        centre = np.median(shots.targets, 1, keepdims=True)
        sizes = np.diff([*range(0, shots.count, BLOCK), shots.count])
        steps = self.epochs * int(np.ceil(sizes / self.batch).sum())
        plan = _Plan(self, steps, passes_a_call=1 if shots.streamed else self.epochs)
        weights = np.zeros(shape, np.float32)
        state = _State(0, weights, plan.optimizer.init(weights), weights[:, :, 0], np.inf, 0)
        for _ in range(self.epochs if shots.streamed else 1):
            for features, targets in shots.blocks():
                state = _train(plan, state, np.float32(features), np.float32(targets - centre))
                jax.block_until_ready(state)  # Or blocks would pile up in the queue.
        best = np.asarray(state.best, np.float64)
        return best[:, :-1], best[:, -1:] + centre


# BeCa gives no number of epochs for few labels, and no decay of the rate.
BECA_FEW_SHOT = Schedule(batch=28, epochs=2000, rate=4e-4, final_rate=4e-4, stops_early=True)
BECA_WHOLE_SET = Schedule(batch=128, epochs=20, rate=4e-4, final_rate=4e-4)
SWAT_LINEAR = Schedule(batch=512, epochs=100, rate=0.01, final_rate=1e-4, weight_decay=1e-4)


@dataclasses.dataclass(frozen=True)
class _Plan:
    schedule: Schedule
    steps: int
    passes_a_call: int

    @property
    def optimizer(self) -> optax.GradientTransformation:
        schedule = self.schedule
        final_share = schedule.final_rate / schedule.rate
        rate = optax.cosine_decay_schedule(schedule.rate, self.steps, final_share)
        return optax.chain(optax.add_decayed_weights(schedule.weight_decay), optax.adam(rate))


class _State(NamedTuple):
    passes: Any
    # (draws, D + 1, heads, K). The last row is the bias.
    weights: Any
    optimizer: Any
    # Head 0 when the other heads' held-out error was least, that (draws, 1, K) error, and the last
    # pass in which any improved. With no other heads, it is head 0 as it is now.
    best: Any
    best_error: Any
    improved_at: Any


@functools.partial(jax.jit, static_argnums=0)
def _train(plan: _Plan, state: _State, features: jax.Array, targets: jax.Array) -> _State:
    """Passes over (draws, n, D) features and (draws, n, K) targets, for all draws at once."""
    count, heads, batch = features.shape[1], state.weights.shape[2], plan.schedule.batch
    features = jnp.pad(features, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    held_out = (1 + jnp.arange(count)[:, None] % FOLDS) == jnp.arange(heads)

    def errors(weights: jax.Array, rows: Any) -> jax.Array:
        outputs = jnp.einsum("rnd,rdhk->rnhk", features[:, rows], weights, precision="highest")
        return jnp.abs(outputs - targets[:, rows, None])

    def update(carry: tuple[Any, Any], rows: jax.Array) -> tuple[tuple[Any, Any], None]:
        weights, optimizer = carry
        # Rows of -1 fill the last batch.
        counted = ((rows >= 0)[:, None] & ~held_out[rows])[..., None]
        shares = counted / (jnp.maximum(counted.sum(0), 1) * targets.shape[2])
        gradient = jax.grad(lambda w: jnp.sum(errors(w, rows) * shares))(weights)
        change, optimizer = plan.optimizer.update(gradient, optimizer, weights)
        return (weights + change, optimizer), None

    def one_pass(state: _State) -> _State:
        order = jax.random.permutation(jax.random.key(state.passes), count)
        batches = jnp.pad(order, (0, -count % batch), constant_values=-1).reshape(-1, batch)
        weights, optimizer = jax.lax.scan(update, (state.weights, state.optimizer), batches)[0]
        return keep_best(_State(state.passes + 1, weights, optimizer, *state[3:]))

    def keep_best(state: _State) -> _State:
        if heads == 1:
            return state._replace(best=state.weights[:, :, 0], improved_at=state.passes)
        error = jnp.sum(errors(state.weights, slice(None)) * held_out[..., None], (1, 2))[:, None]
        better = error < state.best_error
        return state._replace(
            best=jnp.where(better, state.weights[:, :, 0], state.best),
            best_error=jnp.minimum(error, state.best_error),
            improved_at=jnp.where(better.any(), state.passes, state.improved_at),
        )

    last = state.passes + plan.passes_a_call
    return jax.lax.while_loop(
        lambda now: (now.passes < last) & (now.passes - now.improved_at < PATIENCE),
        one_pass,
        keep_best(state),
    )
