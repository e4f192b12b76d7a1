"""A module's state as one flat dictionary, such as {"backbone.stem.conv.kernel": array}.

Steps and checkpoints hold these, so neither depends on how a Flax release nests its state.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
from flax import nnx

Arrays = dict[str, Any]
M = TypeVar("M", bound=nnx.Module)


def of(module: nnx.Module, kind: Any = ...) -> Arrays:
    return {
        ".".join(map(str, path)): variable.get_value()
        for path, variable in nnx.to_flat_state(nnx.state(module, kind))
    }


def bind(module: M, values: Mapping[str, Any]) -> M:
    """A copy of the module, which may be abstract, that holds these values."""
    graph, state = nnx.split(module)
    leaves = [values[name] for name in of(module)]
    return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), leaves))


def within(prefix: str, values: Mapping[str, Any]) -> Arrays:
    """One submodule's values, under their own names."""
    start = f"{prefix}."
    return {name.removeprefix(start): v for name, v in values.items() if name.startswith(start)}
