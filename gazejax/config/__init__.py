"""Every field's default, the dataset presets, and the loading of config files."""
