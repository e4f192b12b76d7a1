"""The masked auto-encoder. Probes read its class token.

gazejax pretrain --config=mae_vit_tiny:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.mae("vit_tiny", preset)
