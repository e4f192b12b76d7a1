"""A run's description, files, checkpoints and lock."""
