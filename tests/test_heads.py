import tracemalloc

import numpy as np
import pytest
import scipy.optimize
from sklearn.linear_model import RidgeCV

from gazejax import geometry
from gazejax.readout import heads, paper_head
from gazejax.readout.shots import BLOCK, Shots


def problem(shots, width, draws=3):
    rng = np.random.default_rng(shots)
    features = rng.normal(3, rng.uniform(1, 5, width), (draws, shots, width))
    return features, 0.02 * features[..., :2] + 0.05 * rng.standard_t(3, (draws, shots, 2))


@pytest.mark.parametrize(("shots", "width"), [(100, 16), (25, 16), (20, 64)])
def test_ridge_matches_scikit_learn(shots, width):
    features, targets = problem(shots, width)
    test = features[0] + 1
    for draw, ours in enumerate(heads.fit(features, targets, "ridge")(test)):
        mean, deviation = features[draw].mean(0), features[draw].std(0)
        standard, penalties = (features[draw] - mean) / deviation, shots * np.logspace(-4, 2, 19)
        squares = np.linalg.svd(standard, compute_uv=False) ** 2
        allowed = [p for p in penalties if np.sum(squares / (squares + p)) <= 0.9 * (shots - 1)]
        reference = RidgeCV(allowed, alpha_per_target=True).fit(standard, targets[draw])
        np.testing.assert_allclose(ours, reference.predict((test - mean) / deviation), atol=1e-5)


@pytest.mark.parametrize("shots", [32, 100])
def test_the_l1_head_reaches_the_linear_programs_optimum(shots):
    features, targets = problem(shots, 16)
    fitted = heads.fit(features, targets, "l1")
    for draw, axis in np.ndindex(3, 2):
        design = np.hstack([features[draw], np.ones((shots, 1)), np.eye(shots), -np.eye(shots)])
        best = scipy.optimize.linprog(
            [0] * 17 + [1] * 2 * shots,
            A_eq=design,
            b_eq=targets[draw, :, axis],
            bounds=[(None, None)] * 17 + [(0, None)] * 2 * shots,
        )
        ours = np.abs(fitted(features[draw])[draw] - targets[draw])[:, axis].sum()
        assert ours == pytest.approx(best.fun, rel=1e-3)


@pytest.mark.parametrize("solver", heads.SOLVERS)
def test_constant_features_give_a_constant_answer(solver):
    _, targets = problem(11, 4)
    predictions = heads.fit(np.ones((3, 11, 4)), targets, solver)(np.full((1, 4), 2.0))
    centre = np.mean if solver == "ridge" else np.median
    np.testing.assert_allclose(
        predictions[:, 0], centre(targets, 1), atol=0.02 if solver == "paper" else 1e-4
    )


def test_a_probe_follows_yaw_through_180_degrees():
    gaze = np.random.default_rng(0).uniform([-0.5, -np.pi], [0.5, np.pi], (200, 2))
    features = geometry.angles_to_vector(gaze)
    fitted = heads.fit_gaze(Shots.of(features[None, :100], gaze[None, :100]), "ridge")
    predictions = fitted.gaze(features[100:])
    assert geometry.angular_error(predictions, gaze[100:]).max() < 0.1


@pytest.mark.parametrize("solver", [*heads.SOLVERS, paper_head.SWAT_LINEAR], ids=str)
@pytest.mark.parametrize("width", [39, 200])
def test_no_head_interpolates_labels_that_its_features_do_not_explain(solver, width):
    rng = np.random.default_rng(width)
    features, targets = rng.normal(size=(8, 40, width)), rng.normal(0, 0.2, (8, 40, 2))
    fitted = heads.fit(features, targets, solver)
    residuals = np.abs(fitted(features) - targets)
    assert residuals.mean() > 0.08 and np.median(residuals, 1).min() > 0.002
    assert fitted(rng.normal(size=(500, width))).std(1).mean() < 0.1


@pytest.mark.parametrize("solver", heads.SOLVERS)
def test_a_unit_that_hardly_fires_on_the_labels_does_not_blow_up(solver):
    features, targets = problem(100, 16)
    features[..., -1] = 0
    features[:, 0, -1] = 0.01
    fitted, quiet = heads.fit(features, targets, solver), features[0, 1:]
    firing = quiet + 3 * np.eye(16)[-1]
    assert np.abs(fitted(firing) - fitted(quiet)).max() < 0.1


def test_the_papers_head_is_adam_on_the_l1_loss():
    features, targets = problem(31, 4, draws=2)
    schedule = paper_head.Schedule(
        batch=32, epochs=12, rate=0.01, final_rate=1e-3, weight_decay=0.1
    )
    ours = heads.fit(features, targets, schedule)
    for draw, (x, y) in enumerate(zip(features, targets, strict=True)):
        inputs = np.c_[(x - x.mean(0)) / x.std(0), np.ones(31)]
        weights, first, second = np.zeros((3, 5, 2))
        for step in range(12):
            signs = np.where(inputs @ weights >= y - np.median(y, 0), 1, -1)
            gradient = inputs.T @ signs / signs.size + 0.1 * weights
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            rate = 1e-3 + 9e-3 * (1 + np.cos(np.pi * step / 12)) / 2
            size = np.sqrt(second / (1 - 0.999 ** (step + 1))) + 1e-8
            weights -= rate * first / (1 - 0.9 ** (step + 1)) / size
        expected = inputs @ weights + np.median(y, 0)
        np.testing.assert_allclose(ours(x)[draw], expected, atol=1e-5)


def test_the_few_shot_head_trains_for_as_long_as_wide_angles_need():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2, 100, 8))
    targets = 0.7 * features[..., :2] + rng.normal(0, 0.05, (2, 100, 2))
    test = rng.normal(size=(200, 8))
    assert np.abs(heads.fit(features, targets, "paper")(test) - 0.7 * test[:, :2]).mean() < 0.04


@pytest.mark.parametrize("solver", heads.SOLVERS)
def test_many_labels_stream_in_blocks(solver):
    rng, count, width = np.random.default_rng(0), 12 * BLOCK, 64
    table, truth = rng.normal(2, 1, (997, width)), rng.normal(0, 0.02, (width, 2))
    table, rows = np.float32(table), np.arange(count)
    targets = ((table - 2) @ truth)[rows % 997] + 0.05 * rng.standard_t(3, (count, 2))
    shots = Shots(lambda some: table[some % 997], rows[None], targets[None])
    tracemalloc.start()
    fitted = heads._solve(shots, solver)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * count * width
    assert np.abs(fitted(table) - (table - 2) @ truth).mean() < (
        0.01 if solver == "paper" else 2e-3
    )
