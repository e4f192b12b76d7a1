"""The masked auto-encoder. Probes read its class token.

    gazejax pretrain --config=mae_vit_tiny:columbia_band \\
      --config.steps=200 --config.batch_size=32
        2 minutes on a CPU core; 12.4 degrees
    gazejax pretrain --config=mae_vit_tiny:columbia
        the paper's schedule, for accelerators; not run. The paper has 12.1 degrees
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "mae",
        "mask_ratio": 0.75,
    }

    config.model.backbone = "vit_tiny"
    config.model.weights = "imagenet"
    config.model.features = 0

    config.batch_size = 256
    config.epochs = 200

    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 1.5e-4
    config.optimizer.scale_by_batch = True  # The rate is for a batch of 256.
    config.optimizer.weight_decay = 0.05
    config.optimizer.beta2 = 0.95
    config.optimizer.warmup = 0.05
    config.optimizer.schedule = "cosine"
    return defaults.shortened(config)
