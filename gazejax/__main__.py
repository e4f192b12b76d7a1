"""`python -m gazejax VERB`, which is `gazejax VERB`."""

from gazejax import cli

if __name__ == "__main__":
    cli.main()
