"""A clock for timing a learner, which excludes JIT compilation and cache loading."""

import threading
from time import perf_counter


class _CompilationTime(threading.local):
    seconds = 0.0
    depth = 0
    """The nesting depth: compiling a function also compiles its callees."""


compilation = _CompilationTime()
"""This thread's time in numba's compiler, which `learners.compiled` updates."""


def get_time_excluding_jit() -> float:
    """Return `time.perf_counter()`, minus the time that this thread has spent compiling."""
    return perf_counter() - compilation.seconds
