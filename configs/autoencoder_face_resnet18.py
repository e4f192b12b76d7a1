"""An auto-encoder that decodes the whole face: the paper's FRC.

gazejax pretrain --config=autoencoder_face_resnet18:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("resnet18", preset, contrast=0.0, target="face")
