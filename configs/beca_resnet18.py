"""BeCa with ResNet-18.

gazejax pretrain --config=beca_resnet18          # a short demo on synthetic faces
gazejax pretrain --config=beca_resnet18:xgaze    # the paper's recipe
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("resnet18", preset)
