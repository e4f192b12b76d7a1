"""An auto-encoder that decodes the eyes: the paper's ERC.

gazejax pretrain --config=autoencoder_eyes_resnet18:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("resnet18", preset, contrast=0.0)
