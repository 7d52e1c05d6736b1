"""numba's JIT compiler, with a disk cache whose failure never stops a run."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, cast

import numba
from numba.core import caching, event
from numba.core.registry import CPUDispatcher

from learners.source_digest import SourceHasher
from learners.timing import compilation

_get_hasher = functools.cache(SourceHasher)


@functools.cache
def _hash_module(file: Path, module_name: str) -> str:
    import_root = file.parents[module_name.count(".") + (file.stem == "__init__")]
    return _get_hasher(import_root).hash_file(file)


class _DigestLocator:
    """Adds a digest of the function's module and its imports to the names of the cache files.

    numba checks only the function's own file, but compiles in the functions and constants that it
    imports. A source stamp would not suffice: numba writes the index before the code, so after a
    failed or concurrent write a new index would point to the previous version's code.
    """

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)  # type: ignore[call-arg]
        self._digest = _hash_module(Path(file).absolute(), function.__module__)

    def get_disambiguator(self) -> str:
        return f"{super().get_disambiguator()}-{self._digest}"  # type: ignore[misc]


class _UserProvidedLocator(_DigestLocator, caching.UserProvidedCacheLocator):
    pass


class _InTreeLocator(_DigestLocator, caching.InTreeCacheLocator):
    pass


class _UserWideLocator(_DigestLocator, caching.UserWideCacheLocator):
    pass


_LOCATOR_CLASSES = ",".join(
    f"{__name__}.{locator.__name__}"
    for locator in (_UserProvidedLocator, _InTreeLocator, _UserWideLocator)
)


class _Dispatcher(CPUDispatcher):
    def compile(self, sig: Any) -> Any:
        # numba registers the compiled code before it writes the cache, so a retry returns it.
        with contextlib.suppress(OSError):
            return super().compile(sig)
        return super().compile(sig)


class _CompilerTimer(event.Listener):
    def on_start(self, event: event.Event) -> None:
        if not compilation.depth:
            compilation.seconds -= perf_counter()
        compilation.depth += 1

    def on_end(self, event: event.Event) -> None:
        compilation.depth -= 1
        if not compilation.depth:
            compilation.seconds += perf_counter()


# numba holds this lock both to compile a function and to load it from the cache.
event.register("numba:compiler_lock", _CompilerTimer())  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def override_config(name: str, value: str) -> Iterator[None]:
    """Set `numba.config.<name>` for the duration of a `with` block."""
    previous = getattr(numba.config, name)
    setattr(numba.config, name, value)
    try:
        yield
    finally:
        setattr(numba.config, name, previous)


def compiled[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, cached in NUMBA_CACHE_DIR, beside the source, or in the user's cache directory.

    A change to the function's module, or to a module of its package that it imports directly or
    indirectly, invalidates the cache.
    """

    def decorate(function: Function) -> Function:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return function
        dispatcher: Any = _Dispatcher(function, targetoptions={"nopython": True, **options})
        with (
            override_config("CACHE_LOCATOR_CLASSES", _LOCATOR_CLASSES),
            contextlib.suppress(RuntimeError),  # No cache directory is writable.
        ):
            dispatcher.enable_caching()
        return cast(Function, dispatcher)

    return decorate
