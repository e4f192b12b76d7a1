"""Process-wide settings. The command line makes them; importing gazejax never does."""

import ctypes
import gc
import os
import platform
import sys
from typing import Any

from absl import logging as absl_logging

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def _report_unraisable(event: Any) -> None:
    # After one of a checkpoint's files fails, each of the others would add such a traceback.
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def configure() -> None:
    """Call this before JAX is imported."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(cache, "gazejax", "compiled"))
    # gcsfs would go on listing a bucket as it was before Orbax, or another host, wrote to it.
    os.environ.setdefault("FSSPEC_GCS", '{"use_listings_cache": false}')
    # Orbax would log pages of tracebacks for a failure that we report in one message.
    absl_logging.set_verbosity(absl_logging.FATAL)
    sys.unraisablehook = _report_unraisable
    # Tracing makes millions of objects, which the collector would scan again and again.
    gc.set_threshold(100_000, 10, 10)
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates a CPU step's buffers anew each time. Left alone, malloc hands them back
        # to the kernel, and every step pays for the page faults again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)
