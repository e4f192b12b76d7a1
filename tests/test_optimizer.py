import numpy as np
import optax
import pytest

from gazejax.config import loading
from gazejax.training import optimizer


def config_of(spec, **fields):
    return loading.load(spec, loading.as_flags({"steps": 200, **fields}))


def rates_of(config):
    return optimizer.schedule(config.optimizer, config.steps, config.batch_size)


@pytest.mark.parametrize(("name", "base"), [("beca_resnet18", 4e-4), ("beca_vit_tiny", 1.5e-4)])
def test_the_papers_schedule(name, base):
    rates = rates_of(config_of(f"{name}:xgaze", batch_size=1024))(np.arange(200))
    assert (np.diff(rates[:11]) > 0).all()
    expected = 4 * base * (1 + np.cos(np.pi * np.arange(190) / 190)) / 2
    np.testing.assert_allclose(rates[10:], expected, atol=1e-9, rtol=1e-4)


def test_drops_come_at_the_supplements_epochs():
    schedule = rates_of(config_of("finetune_swat:mpiifacegaze", steps=40))
    rates = [schedule(step) for step in (0, 19, 20, 29, 30)]
    np.testing.assert_allclose(rates, [5e-4, 5e-4, 5e-5, 5e-5, 5e-6], rtol=1e-5)


def test_lars_matches_swavs_rule():
    config = config_of("swat_resnet50:xgaze", **{"optimizer.weight_decay": 0.01})
    rng, rule, schedule = (
        np.random.default_rng(0),
        optimizer.create(config.optimizer, rates_of(config)),
        rates_of(config),
    )
    params = {"w": np.float32(rng.normal(size=(3, 4)))}
    expected, momentum, state = np.float64(params["w"]), 0, rule.init(params)
    for step in range(5):
        gradient = np.float32(rng.normal(size=(3, 4)))
        updates, state = rule.update({"w": gradient}, state, params)
        params = optax.apply_updates(params, updates)
        decayed = gradient + 0.01 * expected
        momentum = (
            0.9 * momentum + 0.001 * np.linalg.norm(expected) / np.linalg.norm(decayed) * decayed
        )
        expected = expected - float(schedule(step)) * momentum
        np.testing.assert_allclose(updates["w"], -float(schedule(step)) * momentum, rtol=1e-3)


def test_adamw_decays_only_matrices_and_the_backbone_gets_its_share():
    config = config_of("beca_vit_tiny:xgaze", **{"optimizer.backbone_share": 0.1})
    shapes = {"a.kernel": (2, 2), "a.bias": (2,), "pos_embed": (2, 2), "encoder.backbone.k": (2, 2)}
    params = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    rule = optimizer.create(config.optimizer, rates_of(config))
    updates, _ = rule.update({k: 0 * v for k, v in params.items()}, rule.init(params), params)
    step = -0.05 * float(rates_of(config)(0))
    assert [updates[name].mean() for name in shapes] == pytest.approx([step, 0, 0, 0.1 * step])
