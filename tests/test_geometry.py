import cv2
import numpy as np
import pytest

from gazejax import geometry


def random_angles(seed, count=200):
    return np.random.default_rng(seed).uniform([-1.5, -3.1], [1.5, 3.1], (count, 2))


def test_signs():
    up, left = geometry.angles_to_vector([[0.3, 0], [0, 0.3]])
    assert up[1] < 0 and left[0] < 0
    np.testing.assert_allclose(geometry.angles_to_vector([0, 0]), [0, 0, -1])


def test_angles_survive_the_round_trip():
    angles = random_angles(0)
    np.testing.assert_allclose(
        geometry.vector_to_angles(5 * geometry.angles_to_vector(angles)), angles
    )


def test_angular_error_is_the_great_circle_distance():
    a, b = random_angles(1), random_angles(2)
    cosine = np.sin(a[:, 0]) * np.sin(b[:, 0])
    cosine += np.cos(a[:, 0]) * np.cos(b[:, 0]) * np.cos(a[:, 1] - b[:, 1])
    np.testing.assert_allclose(geometry.angular_error(a, b), np.degrees(np.arccos(cosine)))
    assert geometry.angular_error(np.float32(a), np.float32(a)).max() == 0
    assert geometry.angular_error(*np.radians([[0, 179], [0, -179]])) == pytest.approx(2)


def test_angles_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match="pitch then yaw"):
        geometry.angular_error(np.zeros((4, 3)), np.zeros((4, 3)))


def test_head_rotation_is_a_rotation_that_faces_the_pose():
    for pose in random_angles(3, 20):
        rotation = geometry.head_rotation(pose)
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
        assert np.linalg.det(rotation) == pytest.approx(1)
        np.testing.assert_allclose(geometry.head_angles(rotation), pose)


@pytest.mark.parametrize("distance", [300, 600, 1000])
def test_the_mpii_test_vector_at_any_virtual_distance(distance):
    head = cv2.Rodrigues(np.array([-0.232179, 0.055685, 0.018205]))[0]
    centre = np.array([27.792112, 23.422692, 524.537075])
    target = np.array([11.040978, 166.869249, -27.728178])
    matrix, rotation = geometry.VirtualCamera(distance=distance).normalize(np.eye(3), head, centre)
    gaze = geometry.vector_to_angles(rotation @ (target - centre))
    np.testing.assert_allclose(gaze, [-0.2983, -0.0265], atol=1e-4)
    np.testing.assert_allclose(geometry.head_angles(rotation @ head), [0.1880, 0.0038], atol=1e-4)
    np.testing.assert_allclose(geometry.transform_points(matrix, centre[:2] / centre[2]), 112)


@pytest.mark.parametrize(
    ("pose", "centres"),
    [
        ((0, 0), [(61.0, 72.0), (161.9, 76.6)]),
        ((0, 0.5), [(72.1, 72.6), (161.0, 76.0)]),
        ((0.4, 0), [(61.5, 78.8), (161.5, 83.1)]),
    ],
)
def test_eyes_projected_from_the_head_pose(pose, centres):
    corners = geometry.VirtualCamera().eye_corners(geometry.ETH_FACE, pose)
    np.testing.assert_allclose(corners.reshape(2, 2, 2).mean(1), centres, atol=0.7)
