"""Shared defaults, dataset presets, the recipes of the papers, and the --config flag."""
