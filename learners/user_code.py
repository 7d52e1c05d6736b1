"""Loads user code from a Python file or an installed package."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from learners.source_digest import SourceHasher

IS_LOADING = contextvars.ContextVar("loading", default=False)
"""Whether this module is loading the running code, as opposed to a normal import."""


class LoadError(ValueError):
    """A file is missing, or the user's code failed as it was loaded."""


class SourceFile(NamedTuple):
    """A Python file as it was when it was read. Another machine can load it without a copy."""

    path: str
    source: bytes

    @classmethod
    def read(cls, file: str | Path) -> SourceFile:
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise LoadError(
                f"there is no file {file}. Paths are relative to the working directory."
            )
        try:
            return cls(str(path), path.read_bytes())
        except OSError as error:
            raise LoadError(f"cannot read {file}: {error.strerror}.") from None

    def load(self, reload: bool = False) -> types.ModuleType:
        """Execute the file once, or with `reload` again as a new module. Raises LoadError."""
        # Named by content, so that an edited file is loaded again and an unchanged one is not.
        name = f"alansim_plugin_{hashlib.sha256(self.path.encode() + self.source).hexdigest()[:16]}"
        if name in sys.modules and not reload:
            return sys.modules[name]
        loader = importlib.machinery.SourceFileLoader(name, self.path)
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
        module.__file__ = self.path
        is_first_load = sys.modules.setdefault(name, module) is module
        if (directory := str(Path(self.path).parent)) not in sys.path:
            sys.path.append(directory)  # Like a script, the file can import its sibling modules.
        try:
            with _wrap_load_errors(self.path), self._separate_numba_cache():
                exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            if is_first_load:
                del sys.modules[name]
            raise
        return module

    def resolve_imported_names(self, module: types.ModuleType) -> None:
        """Complete the file's `lazy from` imports, unless a module is missing. Raises LoadError."""
        with _wrap_load_errors(self.path):
            for name in _list_imported_names(self.source):
                with contextlib.suppress(ModuleNotFoundError):
                    getattr(module, name, None)

    def _separate_numba_cache(self) -> contextlib.AbstractContextManager[None]:
        """Use one cache directory for each version of the file and of the modules it imports.

        numba's cache records the module's name, which a normal import cannot find.
        """
        if not re.search(rb"\bcache\b", self.source):
            return contextlib.nullcontext()
        import numba

        from learners.compiled import override_config

        file = Path(self.path)
        root = vars(numba.config)["CACHE_DIR"] or file.parent / "__pycache__"
        hasher = SourceHasher(file.parent)
        hasher.add_source(file, self.source)
        return override_config("CACHE_DIR", str(Path(root, "alansim", hasher.hash_file(file))))


@functools.lru_cache(32)
def _list_imported_names(source: bytes) -> list[str]:
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    return [alias.asname or alias.name for node in imports for alias in node.names]


_get_entry_points = functools.cache(importlib.metadata.entry_points)


def find_entry_points(group: str) -> dict[str, importlib.metadata.EntryPoint]:
    """Return the installed packages' entry points in a group, by name."""
    return {entry.name: entry for entry in _get_entry_points().select(group=group)}


def get_attribute(module: types.ModuleType, name: str) -> Any:
    """Return a loaded file's attribute, which may be a `lazy` import. Raises LoadError."""
    with _wrap_load_errors(str(module.__file__)):
        return getattr(module, name)


def load_entry_point(entry: importlib.metadata.EntryPoint) -> Any:
    """Return the object that `entry` refers to. Raises LoadError."""
    with _wrap_load_errors(entry.name):
        return entry.load()


def format_user_traceback(error: BaseException) -> str:
    """Format the traceback of `error`, starting at the first frame in user code."""
    report = traceback.TracebackException.from_exception(error)
    this_file = Path(__file__)
    internal_paths = (
        this_file,
        this_file.with_name("registry.py"),
        f"{this_file.parents[1] / 'alansim'}{os.sep}",
    )
    internal_prefixes = (*map(str, internal_paths), contextlib.__file__, "<frozen")
    while len(report.stack) > 1 and report.stack[0].filename.startswith(internal_prefixes):
        del report.stack[0]
    return "".join(report.format()).rstrip()


@contextlib.contextmanager
def _wrap_load_errors(name: str) -> Iterator[None]:
    token = IS_LOADING.set(True)
    try:
        yield
    except (Exception, SystemExit) as error:
        raise LoadError(f"{name} cannot be loaded:\n{format_user_traceback(error)}") from None
    finally:
        IS_LOADING.reset(token)
