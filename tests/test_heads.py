import numpy as np
import pytest
import scipy.optimize
from sklearn.linear_model import RidgeCV

from gazejax import geometry
from gazejax.evaluation import heads
from gazejax.evaluation.probe import Probe


def problem(shots, width, draws=3):
    rng = np.random.default_rng(shots)
    features = rng.normal(3, rng.uniform(0.5, 5, width), (draws, shots, width))
    return features, 0.02 * features[..., :2] + 0.05 * rng.standard_t(3, (draws, shots, 2))


@pytest.mark.parametrize(("shots", "width"), [(100, 16), (25, 16), (20, 64)])
def test_ridge_matches_scikit_learn(shots, width):
    features, targets = problem(shots, width)
    test = features[0] + 1
    for draw, ours in enumerate(heads.fit(features, targets, "ridge")(test)):
        mean, deviation = features[draw].mean(0), features[draw].std(0)
        reference = RidgeCV(shots * np.logspace(-4, 2, 19), alpha_per_target=True)
        reference.fit((features[draw] - mean) / deviation, targets[draw])
        np.testing.assert_allclose(ours, reference.predict((test - mean) / deviation), atol=1e-5)


@pytest.mark.parametrize("shots", [25, 100])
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
    np.testing.assert_allclose(predictions[:, 0], centre(targets, 1), atol=1e-4)


def test_a_probe_follows_yaw_through_180_degrees():
    gaze = np.random.default_rng(0).uniform([-0.5, -np.pi], [0.5, np.pi], (200, 2))
    features = geometry.angles_to_vector(gaze)
    predictions = Probe().fit_predict(features[None, :100], gaze[None, :100], features[100:])
    assert geometry.angular_error(predictions, gaze[100:]).max() < 0.1
