"""SwAT's fine-tuning on every label, with each dataset's own schedule.

gazejax finetune --config=finetune_swat:xgaze --init=W
"""

from gazejax.config import finetuning


def get_config(preset="synthetic"):
    return finetuning.supervised("resnet50", preset, finetuning.swat_whole_set(preset))
