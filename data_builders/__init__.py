"""One TFDS builder a dataset. Each reads its files and yields the common record."""
