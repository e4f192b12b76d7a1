"""SwAT's fine-tuning on the labels of some subjects.

gazejax finetune --config=finetune_swat_semi:xgaze --config.data.subjects=xgaze10 --init=W
"""

from gazejax.config import finetuning


def get_config(preset="synthetic"):
    return finetuning.supervised("resnet50", preset, finetuning.SWAT_SEMI_SUPERVISED)
