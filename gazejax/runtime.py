"""Process-wide settings. The command line makes them; importing gazejax never does."""

import ctypes
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def configure() -> None:
    """Call this before JAX is imported."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(cache, "gazejax", "compiled"))
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates a CPU step's buffers anew each time. Left alone, malloc hands them back
        # to the kernel, and every step pays for the page faults again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)
