"""Pretraining improves gaze, and it is the decoding term that does it."""

import dataclasses

import jax
import numpy as np
import pytest
import tiny
from conftest import tiny_config

from data_builders import face_renderer
from gazejax import geometry
from gazejax.data.sampler import Sampler
from gazejax.evaluation import online
from gazejax.models import arrays, decoders
from gazejax.parallel.mesh import Devices
from gazejax.training.step import Trainer

SIZE = (16, 32)
TRAIN, TEST = np.arange(512), np.arange(512, 640)
# Each config's backbone, the weight of its decoding term, and its steps.
CONFIGS = {
    "beca_resnet18": ("tiny", "method__gamma", 400),
    "beca_infomse_resnet18": ("tiny", "method__beta", 400),
    "gazejax_resnet18": ("tiny_mirrored", "method__info_mse", 150),
}


@pytest.fixture(scope="module")
def bands():
    """The eyes of 20 people who face the camera, so that the head tells nothing of the gaze."""
    rng, rows = np.random.default_rng(0), []
    for number in range(20):
        person = face_renderer.Person.random(rng)
        corners = face_renderer.project(person.eye_corners(), np.zeros(2), 42) - [5, 7]
        for _ in range(32):
            scene = face_renderer.Scene.random(rng)
            gaze = scene.gaze - scene.head_pose
            scene = dataclasses.replace(scene, gaze=gaze, head_pose=np.zeros(2))
            face = face_renderer.render(person, scene, 42)[7:23, 5:37]
            rows.append((face, np.float32(corners), np.int32(number + 1), gaze))
    faces, corners, people, gaze = map(np.stack, zip(*rows, strict=True))
    return {"face": faces, "eye_corners": corners, "person": people}, gaze


def error_after_pretraining(config, images, gaze):
    """The error on unseen people, as a share of a constant answer's."""
    trainer = Trainer(config, SIZE, Devices(jax.devices()[:1]), 1)
    method, state = trainer.method, trainer.init({})
    people = images["person"][TRAIN] if method.by_person else None
    sampler = Sampler(TRAIN, config.batch_size, 0, people, method.group)
    for step in range(config.steps):
        state, _ = trainer.step(state, {name: v[sampler[step]] for name, v in images.items()})
    encoder = arrays.bind(method, state.model).encoder
    encoder.eval()
    features = np.asarray(jax.jit(encoder.__call__)(images["face"] / 255))
    sides = [(features[rows], gaze[rows]) for rows in (TRAIN, TEST)]
    error = online.probe_error(*sides, encoder.spec.mirrored, draws=10)
    return error / geometry.angular_error([0, 0], gaze[TEST]).mean()


@pytest.mark.parametrize("name", CONFIGS)
def test_it_learns_gaze_and_does_not_without_decoding(name, bands, monkeypatch):
    monkeypatch.setattr(decoders, "ConvDecoder", tiny.LinearDecoder)
    backbone, weight, steps = CONFIGS[name]
    fields = {"steps": steps, "model__backbone": backbone, "optimizer__learning_rate": 5e-3}
    with_it, without = (
        error_after_pretraining(tiny_config(name, **fields, **change), *bands)
        for change in ({}, {weight: 0.0})
    )
    assert with_it < min(0.55, 0.92 * without)
