"""Optimisers and learning-rate schedules, over flat dictionaries of parameters."""

import collections

import optax
from ml_collections import ConfigDict

from gazejax.errors import one_of
from gazejax.models.arrays import Arrays


def schedule(options: ConfigDict, steps: int, batch_size: int) -> optax.Schedule:
    """The rate of a config's `optimizer`: a linear warm-up, then a cosine or tenfold drops.

    Its points in time are shares of the run's `steps`.
    """
    steps = max(steps, 1)
    peak = options.learning_rate * (batch_size / 256 if options.scale_by_batch else 1)
    warmup = round(options.warmup * steps)
    if one_of(options.schedule, ("cosine", "drops"), "optimizer.schedule") == "cosine":
        decay = optax.cosine_decay_schedule(peak, max(steps - warmup, 1), options.final_share)
    else:
        # In a very short run, several drops may fall on one step.
        drops = collections.Counter(
            max(round(share * steps) - warmup, 0) for share in options.drops
        )
        decay = optax.piecewise_constant_schedule(peak, {step: 0.1**n for step, n in drops.items()})
    # The first step already has a rate above zero.
    rise = optax.linear_schedule(peak / (warmup + 1), peak, max(warmup, 1))
    return optax.join_schedules([rise, decay], [warmup])


def _matrices(params: Arrays) -> dict[str, bool]:
    """Weights proper: not biases, norms' scales, tokens or position embeddings."""
    return {name: p.ndim > 1 and not name.endswith("pos_embed") for name, p in params.items()}


def create(options: ConfigDict, learning_rate: optax.Schedule) -> optax.GradientTransformation:
    """The optimiser that a config's `optimizer` section describes."""
    one_of(options.name, ("adamw", "adam", "lars"), "optimizer.name")
    # As in their references: AdamW spares the vectors, and the other two decay everything.
    mask = _matrices if options.name == "adamw" else None
    decay = optax.add_decayed_weights(options.weight_decay, mask)
    if options.name == "lars":
        # Momentum comes before the rate, as in SwAV and unlike in optax.lars.
        rule = [decay, optax.scale_by_trust_ratio(trust_coefficient=0.001), optax.trace(0.9)]
    else:
        adam = optax.scale_by_adam(b2=options.beta2)
        rule = [adam, decay] if options.name == "adamw" else [decay, adam]
    shares = optax.stateless(
        lambda updates, _: {
            name: update * options.backbone_share if ".backbone." in name else update
            for name, update in updates.items()
        }
    )
    return optax.chain(*rule, shares, optax.scale_by_learning_rate(learning_rate))
