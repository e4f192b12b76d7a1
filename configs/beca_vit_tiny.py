"""BeCa with ViT-tiny.

gazejax pretrain --config=beca_vit_tiny          # a short demo on synthetic faces
gazejax pretrain --config=beca_vit_tiny:xgaze    # the paper's recipe
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.beca("vit_tiny", preset)
