"""gazejax's own recipe with ViT-tiny's first four blocks, on patches of 8 pixels.

gazejax pretrain --config=gazejax_vit_tiny:columbia_band
    7 minutes on a CPU core; about 4.9 degrees from 100 labels
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "gazejax",
        "info_mse": 1.0,
        "halves": 2.0,
        "turn": 1.0,
        "align": 3.0,
        "adaptive": True,
        "by_person": True,
        "group": 8,
        "identity": 0.0,  # Only runs of release 0.3.0 have this term.
        "jitter": 0.4,
        "scale": 0.05,
        "shift": 0.016,
    }

    config.model.backbone = "vit_tiny_fine_mirrored"
    config.model.weights = "imagenet"
    config.model.features = 4

    config.batch_size = 32
    config.epochs = 10
    config.min_steps = 1000
    config.checkpoint_every = config.probe.every = 200

    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 6e-3
    config.optimizer.scale_by_batch = False
    config.optimizer.backbone_share = 0.08
    config.optimizer.weight_decay = 0.05
    config.optimizer.beta2 = 0.95
    config.optimizer.warmup = 0.05
    config.optimizer.schedule = "cosine"
    return config
