"""`python -m gazejax.main --config=...`, which is `gazejax pretrain --config=...`."""

import sys

from gazejax import cli

if __name__ == "__main__":
    cli.main(["pretrain", *sys.argv[1:]])
