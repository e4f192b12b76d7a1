"""InfoMSE alone, on one view.

gazejax pretrain --config=infomse_resnet18:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("resnet18", preset, contrast=0.0, gamma=0.0, beta=0.01)
