"""Barlow Twins on BeCa's encoder, views and schedule.

gazejax pretrain --config=barlow_twins_resnet18:xgaze
"""

from gazejax.config import recipes


def get_config(preset="synthetic"):
    return recipes.barlow_twins("resnet18", preset)
