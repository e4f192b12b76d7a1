"""Backbones, decoders and the import of ImageNet weights."""
