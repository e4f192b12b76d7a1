"""The one jitted step: views, encoder, objective and update, on the whole mesh."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu import metrics
from flax import nnx
from ml_collections import ConfigDict

from gazejax.data.views import Batch
from gazejax.methods import base
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.training import optimizer
from gazejax.training.mesh import Mesh

LOGGED_PICTURES = 8


class State(NamedTuple):
    step: jax.Array
    params: Arrays
    # BatchNorm's running statistics.
    statistics: Arrays
    optimizer: Any

    @property
    def model(self) -> Arrays:
        return self.params | self.statistics


class Report(NamedTuple):
    scalars: dict[str, metrics.Average]
    pictures: dict[str, jax.Array]
    # Whether the loss, the gradients and the updated model are all finite.
    finite: jax.Array


class Trainer:
    """`init(start)` makes a state; `step(state, batch)` consumes it and returns the next."""

    def __init__(self, config: ConfigDict, face_size: tuple[int, int], mesh: Mesh, per_epoch: int):
        self.config, self.face_size, self.mesh = config, face_size, mesh
        self.per_epoch = per_epoch
        self.method = base.abstract(config, face_size)
        self.optimizer = optimizer.create(config)
        self.schedule = optimizer.schedule(config)
        self.init = jax.jit(self._init, out_shardings=mesh.replicated)
        self.step = jax.jit(
            self._step,
            in_shardings=(mesh.replicated, mesh.batched),
            out_shardings=mesh.replicated,
            donate_argnums=0,
        )

    def _key(self, stream: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.config.seed), stream)

    def _init(self, start: Arrays) -> State:
        """`start` holds encoder arrays that replace their random values."""
        method = base.create(self.config, self.face_size, self._key(0))
        given = {f"encoder.{name}": value for name, value in start.items()}
        method = arrays.bind(method, arrays.of(method) | given)
        method.constrain()
        params = arrays.of(method, nnx.Param)
        statistics = arrays.of(method, nnx.Not(nnx.Param))
        return State(jnp.zeros((), jnp.int32), params, statistics, self.optimizer.init(params))

    def gradients(self, state: State, batch: Batch) -> tuple[Arrays, tuple[base.Output, Arrays]]:
        """The gradients, then the method's output and the new running statistics."""

        def loss(params: Arrays) -> tuple[jax.Array, tuple[base.Output, Arrays]]:
            method = arrays.bind(self.method, params | state.statistics)
            output = method(batch, jax.random.fold_in(self._key(1), state.step))
            return output.loss, (output, arrays.of(method, nnx.Not(nnx.Param)))

        return jax.grad(loss, has_aux=True)(state.params)

    def _step(self, state: State, batch: Batch) -> tuple[State, Report]:
        gradients, (output, statistics) = self.gradients(state, batch)
        updates, optimizer_state = self.optimizer.update(gradients, state.optimizer, state.params)
        method = arrays.bind(self.method, optax.apply_updates(state.params, updates) | statistics)
        method.constrain()
        new = State(state.step + 1, arrays.of(method, nnx.Param), statistics, optimizer_state)

        frozen = method.frozen(state.step // self.per_epoch)

        def unless_frozen(path: tuple[Any, ...], before: jax.Array, after: jax.Array) -> jax.Array:
            name = getattr(path[-1], "key", None)
            return jnp.where(frozen[name], before, after) if name in frozen else after

        new = jax.tree.map_with_path(unless_frozen, state, new)

        gradient_norm = optax.tree.norm(gradients)
        scalars = {"loss": output.loss, **output.scalars, "gradient_norm": gradient_norm}
        scalars["learning_rate"] = jnp.asarray(self.schedule(state.step))
        return new, Report(
            {name: metrics.Average.from_model_output(value) for name, value in scalars.items()},
            {name: _thumbnails(pictures) for name, pictures in output.pictures.items()},
            jnp.isfinite(output.loss + gradient_norm + optax.tree.norm(new.model)),
        )


def _thumbnails(pictures: jax.Array) -> jax.Array:
    return (255 * jnp.clip(pictures[:LOGGED_PICTURES], 0, 1)).astype(jnp.uint8)
