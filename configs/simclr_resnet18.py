"""SimCLR as BeCa's tables have it: BeCa with no decoder.

gazejax pretrain --config=simclr_resnet18:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("resnet18", preset, gamma=0.0)
