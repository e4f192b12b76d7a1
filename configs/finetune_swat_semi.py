"""SwAT's fine-tuning on the labels of some subjects.

gazejax finetune --config=finetune_swat_semi:xgaze --config.data.subjects=xgaze10 --init=W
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
        "scale": 1.0,
        "shift": 0.0,
    }

    config.model.backbone = "resnet50"
    config.model.weights = "imagenet"
    config.model.features = 0

    config.batch_size = 512
    config.epochs = 100

    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 0.01
    config.optimizer.scale_by_batch = False
    config.optimizer.backbone_share = 0.1
    config.optimizer.weight_decay = 1e-4
    config.optimizer.beta2 = 0.999
    config.optimizer.warmup = 0.0
    config.optimizer.schedule = "drops"
    config.optimizer.drops = (0.4, 0.8)
    return defaults.shortened(config)
