"""BeCa's fine-tuning on 100 labels: BatchNorm and a linear head on the 16-d feature.

gazejax finetune --config=finetune_beca_few_shot:gaze360 --init=W
"""

from gazejax.config import finetuning


def get_config(preset="synthetic"):
    return finetuning.supervised("resnet18", preset, finetuning.BECA_FEW_SHOT)
