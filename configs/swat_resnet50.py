"""SwAT: SwAV made equivariant to flips and rotations.

gazejax pretrain --config=swat_resnet50:xgaze
    100 epochs, for accelerators; not run
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "swat",
        "temperature": 0.1,
        "epsilon": 0.03,
        "equivariant": True,
        "freeze_epochs": 1,
        "hidden": 2048,
        "iterations": 3,
        "jitter": 0.8,
        "only": "",
        "outputs": 128,
        # The supplement's soft assignment policy.
        "p": {
            "sobel": 0.8,
            "blur": 0.5,
            "colour": 1.0,
            "noise": 0.6,
            "cutout": 0.0,
            "flip": 0.6,
            "rotate": 0.4,
            "scale": 0.3,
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
