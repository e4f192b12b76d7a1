"""gazejax's own recipe with ResNet-18.

gazejax pretrain --config=gazejax_resnet18:columbia_band
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.gazejax("resnet18", preset)
