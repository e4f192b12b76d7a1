"""BeCa with ResNet-18.

    gazejax pretrain --config=beca_resnet18:columbia_band \\
      --config.steps=200 --config.batch_size=32
        4 minutes on a CPU core; 8.4 degrees
    gazejax pretrain --config=beca_resnet18:columbia
        the paper's schedule, for accelerators; not run. The paper has 6.44 degrees
"""

from gazejax.config import defaults


def get_config(preset="synthetic"):
    config = defaults.for_preset(preset)

    config.method = {
        "name": "beca",
        "contrast": 1.0,  # InfoNCE's weight
        "gamma": 1.0,  # MSE's weight
        "beta": 0.0,  # InfoMSE's weight
        "temperature": 0.1,
        "c": 250.0,
        "equalize": True,
        "eye_width": 1.1,
        "jitter": 0.4,
        "scaled": True,
        "standardize": False,
        "target": "eyes",
    }

    config.model.backbone = "resnet18"
    config.model.weights = "imagenet"
    config.model.features = 16

    config.batch_size = 256
    config.epochs = 200
    config.snapshots = 7

    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 4e-4
    config.optimizer.scale_by_batch = True  # The rate is for a batch of 256.
    config.optimizer.weight_decay = 0.05
    config.optimizer.beta2 = 0.95
    config.optimizer.warmup = 0.05
    config.optimizer.schedule = "cosine"
    return defaults.shortened(config)
