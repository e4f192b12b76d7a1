"""SwAT's fine-tuning on every label, with each dataset's own schedule.

gazejax finetune --config=finetune_swat:xgaze --init=W
    the paper's schedule, for accelerators; not run
"""

from gazejax.config import defaults

# Epochs, the head's rate, the backbone's share of it, and the epochs of its tenfold drops. With no
# drops, it follows a cosine. A dataset that the supplement does not cover gets ETH-XGaze's.
SCHEDULES = {
    "xgaze": (25, 1e-3, 1.0, [15]),
    "gaze360": (80, 1e-2, 0.1, []),
    "mpiifacegaze": (40, 5e-4, 1.0, [20, 30]),
    "mpiifacegaze_unnormalised": (25, 5e-4, 1.0, [10, 20]),
}


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "supervised",
        "flip": 0.5,
        "head_by_width": True,
        "head_norm": True,
        "jitter": 0.0,
        "scale": 1.0,
        "shift": 0.0,
    }

    config.model.backbone = "resnet50"
    config.model.weights = "imagenet"
    config.model.features = 0

    config.batch_size = 512

    config.optimizer.name = "adam"
    config.optimizer.scale_by_batch = False
    config.optimizer.weight_decay = 1e-4
    config.optimizer.beta2 = 0.999
    config.optimizer.warmup = 0.0

    epochs, rate, backbone_share, drops = SCHEDULES.get(preset, SCHEDULES["xgaze"])
    config.epochs = epochs
    config.optimizer.learning_rate = rate
    config.optimizer.backbone_share = backbone_share
    config.optimizer.schedule = "drops" if drops else "cosine"
    config.optimizer.drops = tuple(epoch / epochs for epoch in drops)
    config.optimizer.final_share = 0.0 if drops else 0.01
    return defaults.shortened(config)
