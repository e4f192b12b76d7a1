"""How much of the gradient at the encoder's features each term of a loss gives."""

import jax
import jax.numpy as jnp

PREFIX = "gradient_share/"
# A term that has never given this share does nothing beside the others.
INERT_BELOW = 0.01


@jax.custom_vjp
def gauged(features: jax.Array, gauge: jax.Array) -> jax.Array:
    """Returns the features. The scalar `gauge` gets the norm of their gradient as its own."""
    return features


gauged.defvjp(lambda features, _: (features, None), lambda _, g: (g, jnp.linalg.norm(g)))


def of(norms: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Scalars to log: each term's norm over the sum of them all."""
    total = sum(norms.values()) + 1e-30
    return {PREFIX + term: norm / total for term, norm in norms.items()}


class InertTerms:
    """Follows the logged shares. A term that has been learned, and so faded, is not inert."""

    def __init__(self, earlier: list[dict[str, float]]):
        self._highest: dict[str, float] = {}
        for scalars in earlier:
            self.warnings(scalars)

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        for name, share in scalars.items():
            if name.startswith(PREFIX):
                self._highest[name] = max(share, self._highest.get(name, 0))
        return [
            f"the {name.removeprefix(PREFIX)} term is inert: so far it has given under "
            f"{INERT_BELOW:.0%} of the gradient at the features. Raise its weight in method."
            for name, share in self._highest.items()
            if 0 < share < INERT_BELOW  # At exactly 0, it is switched off.
        ]
