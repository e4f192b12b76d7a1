"""BeCa's fine-tuning on every label: a linear head on the backbone's feature.

gazejax finetune --config=finetune_beca:mpiifacegaze --init=W
    the paper's schedule, for accelerators; not run
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "supervised",
        "flip": 0.5,
        "head_by_width": True,
        "head_norm": True,
        "jitter": 0.0,
        "scale": 0.0,
        "shift": 0.0,
    }

    config.model.backbone = "resnet18"
    config.model.weights = "imagenet"
    config.model.features = 0

    config.batch_size = 128
    config.epochs = 20

    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 4e-4
    config.optimizer.scale_by_batch = False
    config.optimizer.weight_decay = 0.0
    config.optimizer.beta2 = 0.999
    config.optimizer.warmup = 0.15
    config.optimizer.schedule = "cosine"
    return defaults.shortened(config)
