"""SwAV, with its own row of the soft assignment policy.

gazejax pretrain --config=swav_resnet50:xgaze
    100 epochs, for accelerators; not run
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "swat",
        "temperature": 0.1,
        "epsilon": 0.03,
        "equivariant": False,
        "freeze_epochs": 1,
        "hidden": 2048,
        "iterations": 3,
        "jitter": 0.8,
        "only": "",
        "outputs": 128,
        # The supplement's soft assignment policy.
        "p": {
            "sobel": 0.9,
            "blur": 0.7,
            "colour": 1.0,
            "noise": 0.8,
            "cutout": 0.5,
            "flip": 0.0,
            "rotate": 0.4,
            "scale": 0.6,
        },
        "prototypes": 500,
    }

    config.model.backbone = "resnet50"
    config.model.weights = "none"
    config.model.features = 0

    config.batch_size = 1024
    config.epochs = 100

    config.optimizer.name = "lars"
    config.optimizer.learning_rate = 0.45 / 4
    config.optimizer.scale_by_batch = True  # The rate is for a batch of 256.
    config.optimizer.weight_decay = 1e-6
    config.optimizer.warmup = 0.1
    config.optimizer.schedule = "cosine"
    config.optimizer.final_share = 1e-3
    return defaults.shortened(config)
