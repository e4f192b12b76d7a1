"""BeCa-InfoMSE with ViT-tiny.

gazejax pretrain --config=beca_infomse_vit_tiny          # a short demo on synthetic faces
gazejax pretrain --config=beca_infomse_vit_tiny:xgaze    # the paper's recipe
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca_infomse("vit_tiny", preset)
