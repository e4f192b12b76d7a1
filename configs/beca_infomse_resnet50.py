"""BeCa-InfoMSE with ResNet-50.

gazejax pretrain --config=beca_infomse_resnet50          # a short demo on synthetic faces
gazejax pretrain --config=beca_infomse_resnet50:xgaze    # the paper's recipe
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca_infomse("resnet50", preset)
