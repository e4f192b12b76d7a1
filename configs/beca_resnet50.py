"""BeCa with ResNet-50.

gazejax pretrain --config=beca_resnet50          # a short demo on synthetic faces
gazejax pretrain --config=beca_resnet50:xgaze    # the paper's recipe
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("resnet50", preset)
