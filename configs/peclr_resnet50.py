"""PeCLR, with SwAT's transformations but no flip.

gazejax pretrain --config=peclr_resnet50:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.peclr("resnet50", preset)
