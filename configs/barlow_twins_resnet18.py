"""Barlow Twins on BeCa's encoder, views and schedule.

    gazejax pretrain --config=barlow_twins_resnet18:columbia_band \\
      --config.steps=200 --config.batch_size=32
        4 minutes on a CPU core; 11.9 degrees
    gazejax pretrain --config=barlow_twins_resnet18:columbia
        the paper's schedule, for accelerators; not run. The paper has 11.77 degrees
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "barlow_twins",
        "hidden": 1024,
        "jitter": 0.4,
        "redundancy_weight": 5.1e-3,
    }

    config.model.backbone = "resnet18"
    config.model.weights = "imagenet"
    config.model.features = 16

    config.batch_size = 256
    config.epochs = 200

    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 4e-4
    config.optimizer.scale_by_batch = True  # The rate is for a batch of 256.
    config.optimizer.weight_decay = 0.05
    config.optimizer.beta2 = 0.95
    config.optimizer.warmup = 0.05
    config.optimizer.schedule = "cosine"
    return defaults.shortened(config)
