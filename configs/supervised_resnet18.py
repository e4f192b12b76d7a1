"""Supervised training from ImageNet weights. --config.data.shots=K keeps K labels.

gazejax pretrain --config=supervised_resnet18:columbia_band
    15 minutes on a CPU core; 4.4 degrees
gazejax pretrain --config=supervised_resnet18:xgaze
    20 epochs, for accelerators; not run
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "supervised",
        "flip": 0.5,
        "head_by_width": True,
        "head_norm": True,
        "jitter": 0.4,
        "scale": 0.0,
        "shift": 0.04,
    }

    config.model.backbone = "resnet18"
    config.model.weights = "imagenet"
    config.model.features = 0

    config.batch_size = 128
    config.epochs = 20

    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 4e-4
    config.optimizer.scale_by_batch = False
    config.optimizer.weight_decay = 0.05
    config.optimizer.beta2 = 0.95
    config.optimizer.warmup = 0.05
    config.optimizer.schedule = "cosine"
    return defaults.shortened(config)
