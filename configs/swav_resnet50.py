"""SwAV, with its own row of the soft assignment policy.

gazejax pretrain --config=swav_resnet50:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.swat("resnet50", preset, equivariant=False)
