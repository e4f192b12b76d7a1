"""`gazejax VERB`: runs it, and shows its result or its mistake."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Sequence

from gazejax import runtime
from gazejax.cli import commands, flags
from gazejax.errors import GazeError
from gazejax.media import files


def _job(args: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Only a flag makes a run look for other processes."""
    place = [getattr(args, flag, None) for flag in ("coordinator", "num_processes", "process_id")]
    if not getattr(args, "distributed", False) and place == [None] * 3:
        return contextlib.nullcontext()
    from gazejax.parallel import cluster

    return cluster.joined(*place)


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.parser()
    args, overrides = parser.parse_known_args(argv)
    args.overrides = overrides
    if args.overrides and args.run not in (commands.pretrain, commands.finetune, commands.sweep):
        parser.error(f"unrecognized arguments: {' '.join(args.overrides)}")
    runtime.configure()
    try:
        for word in sys.argv[1:] if argv is None else argv:
            files.check_name(word)
        with _job(args):
            result = args.run(args)
            if args.json:
                print(json.dumps(result))
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (GazeError, OSError) as error:
        sys.exit(f"gazejax: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
