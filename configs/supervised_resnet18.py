"""Supervised training from ImageNet weights. --config.data.shots=K keeps K labels.

gazejax pretrain --config=supervised_resnet18:xgaze
"""

from gazejax.config import finetuning


def get_config(preset="synthetic"):
    return finetuning.supervised("resnet18", preset, finetuning.SUPERVISED)
