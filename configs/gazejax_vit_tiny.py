"""gazejax's own recipe with ViT-tiny.

gazejax pretrain --config=gazejax_vit_tiny:columbia_band
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.gazejax("vit_tiny", preset)
