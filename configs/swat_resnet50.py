"""SwAT: SwAV made equivariant to flips and rotations.

gazejax pretrain --config=swat_resnet50:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.swat("resnet50", preset)
