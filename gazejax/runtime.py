"""Process-wide settings. The command line makes them; importing gazejax never does.

- Compiled programs are cached on disk, and a bucket's listings are not cached.
- Orbax's logged errors are dropped, since gazejax reports each in one message. Its warnings, and
  everything that other libraries log, are shown.
- With glibc and no accelerator, freed memory is kept, and the command restarts once with TUNABLES.

docs/speed.md has what the last gains.
"""

import ctypes
import importlib.util
import logging
import os
import platform
import sys
from typing import Any

from absl import logging as absl_logging

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# The thread cache keeps slivers beside a freed block, which then never fits the same request again:
# with it, the heap grows to seven steps' buffers. Huge pages make the page faults fewer.
TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.hugetlb=1"
_AS_MODULE = (["-m", "gazejax"], ["-m", "gazejax.main"])


def _report_unraisable(event: Any) -> None:
    # After one of a checkpoint's files fails, each of the others would add such a traceback.
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def _is_not_orbaxs_error(record: logging.LogRecord) -> bool:
    return record.levelno < logging.ERROR or "orbax" not in record.pathname


def configure() -> None:
    """Call this before JAX is imported."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(cache, "gazejax", "compiled"))
    # gcsfs would go on listing a bucket as it was before Orbax, or another host, wrote to it.
    os.environ.setdefault("FSSPEC_GCS", '{"use_listings_cache": false}')
    absl_logging.get_absl_logger().addFilter(_is_not_orbaxs_error)
    sys.unraisablehook = _report_unraisable
    if platform.libc_ver()[0] == "glibc" and _cpu_only():
        _keep_memory()


def _cpu_only() -> bool:
    plugins = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return not plugins or os.environ.get("JAX_PLATFORMS") == "cpu"


def _keep_memory() -> None:
    """XLA allocates a CPU step's buffers anew each time.

    Left alone, malloc hands them back to the kernel, and every step pays for the page faults again.
    """
    started_as = [os.path.basename(word) for word in sys.orig_argv[1:3]]
    own_program = started_as[:1] == ["gazejax"] or started_as in _AS_MODULE
    if own_program and "GLIBC_TUNABLES" not in os.environ:
        # glibc reads these only when a program starts.
        environment = os.environ | {"GLIBC_TUNABLES": TUNABLES}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)
    mallopt(_M_ARENA_MAX, 1)
