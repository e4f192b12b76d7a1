"""Frozen ImageNet features: no training, only the probe.

gazejax pretrain --config=imagenet_resnet18:columbia_band
    half a minute on a CPU core; 12.0 degrees
gazejax pretrain --config=imagenet_resnet18:columbia
    the paper's schedule, for accelerators; not run. The paper has 13.01 degrees
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "frozen",
    }

    config.model.backbone = "resnet18"
    config.model.weights = "imagenet"
    config.model.features = 0

    config = defaults.shortened(config)
    config.steps = 0
    return config
