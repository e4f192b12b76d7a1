"""Frozen ImageNet features: no training, only the probe.

gazejax pretrain --config=imagenet_resnet18:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.frozen("resnet18", preset)
