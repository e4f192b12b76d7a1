import jax
import jax.numpy as jnp
import naive
import numpy as np
import pytest

from gazejax import losses

SEEDS = range(4)


def pair(seed, *shape):
    rng = np.random.default_rng(seed)
    first = rng.normal(size=shape)
    return np.float32(first), np.float32(first + rng.normal(size=shape))


@pytest.mark.parametrize("seed", SEEDS)
def test_info_nce(seed):
    a, b = pair(seed, 9, 16)
    assert losses.info_nce(a, b, 0.1) == pytest.approx(naive.info_nce(a, b, 0.1), rel=1e-5)
    assert losses.info_nce(7 * b, a, 0.1) == pytest.approx(naive.info_nce(a, b, 0.1), rel=1e-5)


def test_info_nce_has_a_finite_gradient_at_zero():
    a, b = pair(0, 9, 16)
    assert np.isfinite(jax.grad(losses.info_nce)(0 * a, b, 0.1)).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("offset", [0, 100])
def test_info_mse_keeps_its_precision_far_from_zero(seed, offset):
    rng = np.random.default_rng(seed)
    prediction, target = np.float32(offset + 0.1 * rng.normal(size=(2, 6, 72, 60, 3)))
    expected = naive.info_mse(prediction, target, 1.0)
    assert losses.info_mse(prediction, target, 1.0) == pytest.approx(expected, rel=1e-4)


def test_info_mse_gradients_match_the_direct_form():
    def direct(prediction, target):
        logits = -((prediction[:, None] - target) ** 2).sum(-1) / 20
        return -jnp.diag(jax.nn.log_softmax(logits)).mean()

    a, b = pair(0, 6, 20)
    ours = jax.grad(losses.info_mse, (0, 1))(a, b, 20)
    np.testing.assert_allclose(ours, jax.grad(direct, (0, 1))(a, b), atol=1e-6)


def test_losses_compute_in_float32_from_bfloat16():
    a, b = (jnp.asarray(z, jnp.bfloat16) for z in pair(0, 9, 16))
    wide = [np.asarray(z, np.float64) for z in (a, b)]
    assert losses.info_nce(a, b, 0.1) == pytest.approx(naive.info_nce(*wide, 0.1), rel=1e-5)
    assert losses.info_mse(a, b, 20) == pytest.approx(naive.info_mse(*wide, 20), rel=1e-5)
    assert losses.mse(a, b) == pytest.approx(np.mean((wide[0] - wide[1]) ** 2), rel=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("epsilon", [0.03, 0.005])
def test_sinkhorn(seed, epsilon):
    scores = np.random.default_rng(seed).uniform(-1, 1, (12, 5))
    codes = losses.sinkhorn(scores, epsilon, 3)
    np.testing.assert_allclose(codes, naive.sinkhorn(scores, epsilon, 3), atol=1e-4)
    np.testing.assert_allclose(codes.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_swapped_prediction(seed):
    scores = tuple(np.tanh(z) for z in pair(seed, 12, 5))
    codes = tuple(losses.sinkhorn(s, 0.05, 3) for s in scores)
    expected = naive.swav(*scores, 0.1, 0.05, 3)
    assert losses.swapped_prediction(scores, codes, 0.1) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_barlow_twins(seed):
    a, b = pair(seed, 9, 16)
    assert losses.barlow_twins(a, b) == pytest.approx(naive.barlow_twins(a, b, 0.0051), rel=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_masked_patch_mse(seed):
    a, b = pair(seed, 3, 7, 12)
    hidden = np.random.default_rng(seed).uniform(size=(3, 7)) < 0.7
    expected = naive.masked_patch_mse(a, b, hidden)
    assert losses.masked_patch_mse(a, b, hidden) == pytest.approx(expected, rel=1e-5)


def test_gaze_l1_wraps_at_180_degrees():
    assert losses.gaze_l1([[0, 3.1]], [[0, -3.1]]) == pytest.approx(np.pi - 3.1, abs=1e-5)
    a, b = (3 * z for z in pair(0, 20, 2))
    assert losses.gaze_l1(a, b) == pytest.approx(naive.gaze_l1(a, b), rel=1e-5)
