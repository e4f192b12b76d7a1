"""The supervised counterpart of SwAT's fine-tuning: from scratch, for 100 epochs.

gazejax pretrain --config=supervised_swat_resnet50:xgaze
"""

from gazejax.config import finetuning


def get_config(preset="synthetic"):
    return finetuning.supervised("resnet50", preset, finetuning.SWAT_SUPERVISED)
