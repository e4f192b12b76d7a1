"""BeCa's fine-tuning on every label: a linear head on the backbone's feature.

gazejax finetune --config=finetune_beca:mpiifacegaze --init=W
"""

from gazejax.config import finetuning


def get_config(preset="synthetic"):
    return finetuning.supervised("resnet18", preset, finetuning.BECA_WHOLE_SET)
