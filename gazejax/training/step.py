"""The one jitted step: views, encoder, objective and update, on the whole mesh."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu import metrics
from flax import nnx
from ml_collections import ConfigDict

from gazejax.data.views import Batch
from gazejax.methods import base
from gazejax.models import arrays, kernels
from gazejax.models.arrays import Arrays
from gazejax.parallel.mesh import Devices
from gazejax.training import optimizer, shares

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
    # Whether the loss and the gradients are finite, at each step.
    finite: jax.Array
    # The highest signal that any process has received, or 0.
    signal: jax.Array


class Trainer:
    """`init(start)` makes a state, and `step(state, batch)` consumes one and returns the next.

    `steps` takes several batches along a first axis, in one dispatch. `method` is the abstract one.
    """

    def __init__(
        self,
        config: ConfigDict,
        face_size: tuple[int, int],
        devices: Devices,
        per_epoch: int,
        method: base.Method | None = None,
    ):
        self.config, self.face_size, self.devices = config, face_size, devices
        self.batch_size, self.per_epoch = config.batch_size, per_epoch
        self.method = method or base.abstract(config, face_size)
        self.learning_rate = optimizer.schedule(config.optimizer, config.steps, config.batch_size)
        self.optimizer = optimizer.create(config.optimizer, self.learning_rate)
        self.abstract_state = jax.eval_shape(self._state, *self._split(self.method))
        self.shardings = jax.tree.map(devices.for_state, self.abstract_state)
        self.init = jax.jit(self._init, out_shardings=self.shardings)
        self.step = self._compiled(self._step, devices.batched)
        self.steps = self._compiled(self._steps, devices.stacked)

    def _compiled(
        self, function: Callable[[State, Batch], tuple[State, Report]], batch: Any
    ) -> Any:
        whole: Any = self.devices.replicated
        report = Report(scalars=whole, pictures=self.devices.batched, finite=whole, signal=whole)  # type: ignore[arg-type]
        return jax.jit(
            function,
            in_shardings=(self.shardings, batch),
            out_shardings=(self.shardings, report),
            donate_argnums=0,
            compiler_options=kernels.hardware().compiler_options,
        )

    @staticmethod
    def _split(method: base.Method) -> tuple[Arrays, Arrays]:
        return arrays.of(method, nnx.Param), arrays.of(method, nnx.Not(nnx.Param))

    def _state(self, params: Arrays, statistics: Arrays) -> State:
        return State(jnp.zeros((), jnp.int32), params, statistics, self.optimizer.init(params))

    def _key(self, stream: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.config.seed), stream)

    def _init(self, start: Arrays) -> State:
        """`start` holds encoder arrays that replace their random values."""
        method = base.create(self.config, self.face_size, self._key(0))
        given = {f"encoder.{name}": value for name, value in start.items()}
        method = arrays.bind(method, arrays.of(method) | given)
        method.constrain()
        return self._state(*self._split(method))

    def gradients(self, state: State, batch: Batch) -> tuple[Arrays, tuple[base.Output, Arrays]]:
        """The gradients, then the method's output and the new running statistics."""

        def loss(params: Arrays, gauges: Arrays) -> tuple[jax.Array, tuple[base.Output, Arrays]]:
            method: Any = arrays.bind(self.method, params | state.statistics)
            method.for_term = lambda term, features: shares.gauged(features, gauges.get(term, 0.0))
            output = method(batch, jax.random.fold_in(self._key(1), state.step))
            return output.loss, (output, arrays.of(method, nnx.Not(nnx.Param)))

        gauges = dict.fromkeys(self.method.terms, jnp.zeros(()))
        differentiated = jax.grad(loss, argnums=(0, 1), has_aux=True)
        (gradients, norms), (output, statistics) = differentiated(state.params, gauges)
        return gradients, (output._replace(scalars=output.scalars | shares.of(norms)), statistics)

    def _step(self, state: State, batch: Batch) -> tuple[State, Report]:
        # Gathering the weights first leaves the compiler no reason to move images instead.
        whole = jax.lax.with_sharding_constraint(state.params, self.devices.replicated)
        with jax.sharding.use_abstract_mesh(self.devices.mesh.abstract_mesh):
            gradients, (output, statistics) = self.gradients(state._replace(params=whole), batch)
        gradients = jax.lax.with_sharding_constraint(gradients, self.devices.replicated)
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
        scalars["learning_rate"] = jnp.asarray(self.learning_rate(state.step))
        return new, Report(
            {name: metrics.Average.from_model_output(value) for name, value in scalars.items()},
            {name: _thumbnails(p, self.devices.size) for name, p in output.pictures.items()},
            jnp.isfinite(output.loss + gradient_norm),
            jnp.max(batch.get("signal", 0)),
        )

    def _steps(self, state: State, batches: Batch) -> tuple[State, Report]:
        state, reports = jax.lax.scan(self._step, state, batches)
        return state, Report(
            {name: averages.reduce() for name, averages in reports.scalars.items()},
            {name: pictures[-1] for name, pictures in reports.pictures.items()},
            reports.finite,
            reports.signal.max(),
        )


def _thumbnails(pictures: jax.Array, devices: int) -> jax.Array:
    """Each device's first few pictures, which stay on it."""
    shape = pictures.shape[1:]
    first = pictures.reshape(devices, -1, *shape)[:, :LOGGED_PICTURES].reshape(-1, *shape)
    return (255 * jnp.clip(first, 0, 1)).astype(jnp.uint8)
