"""The on-device transformations against OpenCV and Pillow."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from data_builders.synthetic import render_record
from gazejax.config import loading
from gazejax.data import colour, transforms, views
from gazejax.methods.supervised import mirror
from gazejax.sweeps.swat_tables import SWAT_ERRORS, SWAV_ERRORS

RECORD = render_record(3, 64)
PIXELS = RECORD.face[8:56]
IMAGE = np.float32(PIXELS / 255)
OFF = dict.fromkeys(transforms.NAMES, 0.0)
KEY = jax.random.key(0)


def one(function, *amounts):
    return np.asarray(function(IMAGE[None], *(jnp.array([a]) for a in amounts))[0])


def on_images(adjust):
    return lambda images, amount: jnp.concatenate(adjust(jnp.split(images, 3, -1), amount), -1)


@pytest.mark.parametrize("factor", [0.3, 1.7])
@pytest.mark.parametrize(
    ("ours", "pillows"),
    [
        (colour.adjust_brightness, ImageEnhance.Brightness),
        (colour.adjust_contrast, ImageEnhance.Contrast),
        (colour.adjust_saturation, ImageEnhance.Color),
    ],
)
def test_colour(ours, pillows, factor):
    expected = pillows(Image.fromarray(PIXELS)).enhance(factor)
    np.testing.assert_allclose(255 * one(on_images(ours), factor), expected, atol=1.6)


@pytest.mark.parametrize("turns", [-0.2, 0.0, 0.07])
def test_hue(turns):
    image = np.float32(np.random.default_rng(0).uniform(size=(20, 20, 3)))
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 360 * turns) % 360
    ours = on_images(colour.adjust_hue)(image[None], jnp.array([turns]))[0]
    np.testing.assert_allclose(ours, cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), atol=1e-4)


def test_jitter_and_grey_happen_as_often_as_stated():
    images = np.broadcast_to(IMAGE[20:22, 20:22], (4000, 2, 2, 3))
    out = np.asarray(colour.jitter(KEY, images, 0.4))
    assert np.mean(np.ptp(out, axis=-1).max((1, 2)) == 0) == pytest.approx(0.2, abs=0.02)
    assert np.mean(np.abs(out - images).max((1, 2, 3)) < 1e-5) == pytest.approx(0.16, abs=0.02)


def test_sobel():
    luma = cv2.cvtColor(IMAGE, cv2.COLOR_RGB2GRAY)
    magnitude = np.hypot(cv2.Sobel(luma, -1, 1, 0), cv2.Sobel(luma, -1, 0, 1))
    np.testing.assert_allclose(one(transforms.sobel)[..., 0], magnitude.clip(0, 1), atol=1e-5)


@pytest.mark.parametrize("sigma", [0.1, 0.8, 2.0])
def test_blur(sigma):
    expected = cv2.GaussianBlur(IMAGE, (13, 13), sigma)
    np.testing.assert_allclose(one(transforms.blur, sigma), expected, atol=1e-5)


def test_noise_has_opencvs_spread():
    ours = 255 * transforms.add_noise(KEY, jnp.full((1, 100, 100, 3), 0.5))
    expected = cv2.randn(np.zeros((300, 100), np.float32), 127.5, 30)
    levels = [5, 25, 50, 75, 95]
    np.testing.assert_allclose(
        np.percentile(ours, levels), np.percentile(expected, levels), atol=1.5
    )


@pytest.mark.parametrize(("position", "corner"), [((0, 0), (0, 0)), ((0.999, 0.5), (25, 34))])
def test_cutout(position, corner):
    expected = cv2.rectangle(IMAGE.copy(), (*corner, 14, 14), (0, 0, 0), cv2.FILLED)
    np.testing.assert_array_equal(one(transforms.cutout, position), expected)


@pytest.mark.parametrize(
    ("flip", "degrees", "scale"), [(True, 0, 1), (False, 30, 1), (False, 0, 0.7), (True, -40, 1.4)]
)
def test_flip_rotation_and_scale_in_one_resampling(flip, degrees, scale):
    turn = transforms.orientation(jnp.array([flip]), jnp.radians(jnp.array([degrees])))
    ours = transforms.warp(IMAGE[None], turn, jnp.array([scale]))[0]
    matrix = cv2.getRotationMatrix2D((31.5, 23.5), degrees, scale)
    expected = cv2.warpAffine(cv2.flip(IMAGE, 1) if flip else IMAGE, matrix, (64, 48))
    np.testing.assert_allclose(ours, expected, atol=0.02)


def test_sobel_is_for_one_view_and_replaces_blur_colour_and_noise():
    p = OFF | {"sobel": 1, "blur": 1, "colour": 1, "noise": 1}
    (first, second), _ = transforms.two_views(KEY, IMAGE[None], p, 0.8)
    np.testing.assert_allclose(first[0, ..., :1], one(transforms.sobel), atol=1e-6)
    assert np.abs(second[0] - first[0]).mean() > 0.1


def test_flip_is_for_one_view_and_the_turns_describe_the_views():
    images = np.repeat(IMAGE[None], 50, 0)
    shown, turns = transforms.two_views(KEY, images, OFF | {"flip": 0.6, "rotate": 0.4}, 0)
    assert (np.linalg.det(turns[0]) > 0).all()
    assert np.mean(np.linalg.det(turns[1]) < 0) == pytest.approx(0.6, abs=0.2)
    for view, turn in zip(shown, turns, strict=True):
        np.testing.assert_allclose(view, transforms.warp(images, turn, jnp.ones(50)), atol=1e-5)


@pytest.mark.parametrize(("name", "errors"), [("swav", SWAV_ERRORS), ("swat", SWAT_ERRORS)])
def test_the_configs_probabilities_are_the_soft_assignment_of_table_i(name, errors):
    best, worst = min(errors.values()), max(errors.values())
    expected = {key: round((worst - error) / (worst - best), 1) for key, error in errors.items()}
    assert loading.load(f"{name}_resnet50").method.p.to_dict() == expected


@pytest.mark.parametrize(("degrees", "tolerance"), [(0, 1e-5), (20, 0.01), (-45, 0.02)])
def test_a_tpus_warp_is_the_bilinear_one(degrees, tolerance, monkeypatch):
    y, x, channel = np.indices((40, 48, 3))
    # It fades towards its edges, where the two differ in how they meet the black.
    fade = np.sin(np.pi * y / 39) * np.sin(np.pi * x / 47)
    images = np.float32([fade * (0.5 + 0.5 * np.sin(x / 6 + channel) * np.cos(y / 7))] * 2)
    turn = transforms.orientation(np.array([False, True]), np.radians([degrees] * 2))
    arguments = (images, turn, np.float32([0.8, 1.3]), np.float32([[1.5, -2], [0, 3.25]]))
    expected = transforms.warp(*arguments)
    monkeypatch.setattr(transforms, "sample_by_gathers", transforms.sample_by_products)
    np.testing.assert_allclose(transforms.warp(*arguments), expected, atol=tolerance)


@pytest.mark.parametrize("shift", [0, 15])
def test_eye_patches_match_opencv_even_past_the_edge(shift):
    face, corners = np.float32(RECORD.face / 255), RECORD.eye_corners + shift
    expected = []
    for outer, inner in corners.reshape(2, 2, 2):
        step = 1.5 * abs(inner[0] - outer[0]) / 60
        origin = (outer + inner) / 2 - step * np.array([29.5, 17.5])
        x, y = np.float32(origin[:, None, None] + step * np.indices((36, 60))[::-1])
        expected.append(cv2.remap(face, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
    ours = views.cut_eyes(face[None], corners[None])[0]
    np.testing.assert_allclose(ours, np.vstack(expected), atol=0.02)


def test_mirroring_negates_yaw_only_and_swaps_the_eyes():
    face, gaze, flip = (
        np.float32(RECORD.face / 255)[None],
        jnp.array([[0.1, -0.4]]),
        jnp.array([True]),
    )
    mirrored, label = mirror(face, gaze, flip, eyes=False)
    np.testing.assert_allclose(
        255 * mirrored[0], ImageOps.mirror(Image.fromarray(RECORD.face)), atol=0.01
    )
    np.testing.assert_allclose(label, [[0.1, 0.4]])
    corners = RECORD.eye_corners[None]
    expected = views.cut_eyes(mirrored, corners[:, ::-1] * [-1, 1] + [63, 0])
    eyes, _ = mirror(views.cut_eyes(face, corners), gaze, flip, eyes=True)
    np.testing.assert_allclose(eyes, expected, atol=1e-4)
