"""User-defined reward terms, routing rules, SimPy processes and schedulers."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

from alansim.errors import InputError, RunError
from learners import user_code
from learners.user_code import LoadError, SourceFile, format_user_traceback
lazy from alansim.user_state import copy_state, hash_state

ENTRY_POINT_GROUP = "alansim.plugins"
REWARD_TERM, ROUTING_RULE, PROCESS, SCHEDULER = (
    "reward term",
    "routing rule",
    "process",
    "scheduler",
)
PLUGIN_USAGE_HINT = " If it is a plugin, add --plugin FILE.py, or plugins=[...] in Python."

PluginLike = str | os.PathLike[str] | Callable[..., Any]

_DEFINITION_HINT = (
    "Use @alansim.reward_term, @alansim.routing_rule or @alansim.process, "
    "or subclass alansim.Scheduler."
)


class PluginError(RunError):
    """A plugin raised an exception or returned an invalid value."""


@dataclass(frozen=True)
class Plugin:
    """A user-defined function. Calling it converts any exception to a `PluginError`."""

    kind: str
    name: str
    function: Callable[..., Any]
    file: SourceFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle the file's source too, so that a remote worker does not need the file.
        if self.file:
            return _unpickle_plugin, (self.kind, self.name, self.file)
        return Plugin, (self.kind, self.name, self.function)

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    def __call__(self, *arguments: Any) -> Any:
        """Call the function, and raise PluginError if it raises."""
        try:
            return self.function(*arguments)
        except (Exception, SystemExit) as error:
            raise self.wrap_exception(error) from error

    @property
    def source_location(self) -> str:
        """The file and line where the function is defined."""
        code = getattr(self.function, "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(self.function)

    def wrap_exception(self, error: BaseException) -> PluginError:
        """Return a PluginError with the user's part of the traceback of `error`."""
        return PluginError(f"{self} failed:\n{format_user_traceback(error)}")

    def make_result_error(self, message: str) -> PluginError:
        """Return a PluginError for an invalid return value."""
        return PluginError(f"{self} ({self.source_location}) {message}")


Plugins = dict[str, dict[str, Plugin]]
"""Plugins by kind and then by name."""

REGISTERED_PLUGINS: Plugins = {REWARD_TERM: {}, ROUTING_RULE: {}, PROCESS: {}, SCHEDULER: {}}
"""The plugins that the user's program has registered. Excludes those of plugin files."""


def load_plugins(sources: Iterable[PluginLike] | PluginLike) -> list[Plugin]:
    """Load the items of `plugins=[...]`. Raise InputError for an invalid item or duplicate name."""
    plugins_by_key: dict[tuple[str, str], Plugin] = {}
    for source in (
        [sources] if isinstance(sources, str | os.PathLike) or callable(sources) else sources
    ):
        if isinstance(source, str | os.PathLike):
            with _convert_load_errors(InputError):
                plugins = _load_file_plugins(SourceFile.read(os.fspath(source)))
            if not plugins:
                raise InputError(
                    f"the file defines no plugin. {_DEFINITION_HINT}", file=os.fspath(source)
                )
        elif kind := _get_plugin_kind(source):
            plugins = [Plugin(kind, source.__name__, source)]
        else:
            raise InputError(f"{source!r:.60} is neither a file nor a plugin. {_DEFINITION_HINT}")
        for plugin in plugins:
            existing = plugins_by_key.setdefault((plugin.kind, plugin.name), plugin)
            if existing.function != plugin.function:
                raise InputError(
                    f"{plugin} is at {existing.source_location} and at {plugin.source_location}. "
                    "Remove one."
                )
    return list(plugins_by_key.values())


def resolve_plugins(
    names_by_kind: Mapping[str, Iterable[str]], explicit_plugins: Iterable[Plugin]
) -> Plugins:
    """Return `explicit_plugins`, plus the registered or installed plugins in `names_by_kind`."""
    plugins: Plugins = {kind: {} for kind in REGISTERED_PLUGINS}
    for plugin in explicit_plugins:
        plugins[plugin.kind][plugin.name] = plugin
    entry_points = user_code.find_entry_points(ENTRY_POINT_GROUP)
    for kind, names in names_by_kind.items():
        for name in (name for name in names if name not in plugins[kind]):
            if name in REGISTERED_PLUGINS[kind]:
                plugins[kind][name] = REGISTERED_PLUGINS[kind][name]
            elif name in entry_points:
                with _convert_load_errors(InputError):
                    function = user_code.load_entry_point(entry_points[name])
                if not _get_plugin_kind(function):
                    raise InputError(
                        f"{entry_points[name].value} is not a plugin. {_DEFINITION_HINT}"
                    )
                if _get_plugin_kind(function) == kind:
                    plugins[kind][name] = Plugin(kind, name, function)
    return plugins


def list_plugins(plugins: Plugins) -> list[Plugin]:
    """Return the plugins of every kind in one list."""
    return [plugin for plugins_by_name in plugins.values() for plugin in plugins_by_name.values()]


def reload_plugins(plugins: Plugins) -> Plugins:
    """Return new copies of `plugins`, so that no state persists between runs.

    Each file is executed again. The other functions are copied together, so they still share
    variables.
    """
    files = dict.fromkeys(plugin.file for plugin in list_plugins(plugins) if plugin.file)
    with _convert_load_errors(PluginError):
        reloaded = {
            (plugin.file, plugin.kind, plugin.name): plugin
            for file in files
            for plugin in _load_file_plugins(file, reload=True)
        }
    if script_plugins := [plugin for plugin in list_plugins(plugins) if not plugin.file]:
        functions = copy_state([plugin.function for plugin in script_plugins])
        for plugin, function in zip(script_plugins, functions, strict=True):
            reloaded[None, plugin.kind, plugin.name] = replace(plugin, function=function)
    return {
        kind: {
            name: reloaded.get((plugin.file, kind, name), plugin)
            for name, plugin in plugins_by_name.items()
        }
        for kind, plugins_by_name in plugins.items()
    }


def hash_plugins(plugins: Plugins) -> str:
    """Hash the code and the variables that a run of these plugins would start with."""
    initial_plugins = sorted(list_plugins(reload_plugins(plugins)), key=str)
    return (
        hash_state([(str(plugin), plugin.function) for plugin in initial_plugins])
        if initial_plugins
        else ""
    )


def _load_file_plugins(file: SourceFile, reload: bool = False) -> list[Plugin]:
    module = file.load(reload)
    file.resolve_imported_names(module)
    module_values = vars(module).values()
    return [
        Plugin(kind, value.__name__, value, file)
        for value in module_values
        if (kind := _get_plugin_kind(value))
    ]


def _unpickle_plugin(kind: str, name: str, file: SourceFile) -> Plugin:
    return next(
        plugin for plugin in _load_file_plugins(file) if (plugin.kind, plugin.name) == (kind, name)
    )


def _get_plugin_kind(value: object) -> str | None:
    function = value.__func__ if isinstance(value, MethodType) else value
    return getattr(function, "__dict__", {}).get("alansim_kind") if callable(function) else None


@contextlib.contextmanager
def _convert_load_errors(error_type: type[Exception]) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        raise error_type(str(error)) from None


def register_plugin[Function: Callable[..., Any]](kind: str, function: Function) -> Function:
    """Mark a function or a class as a plugin of this `kind`, and return it."""
    target: Any = getattr(function, "__func__", function)
    target.alansim_kind = kind
    if not user_code.IS_LOADING.get():
        REGISTERED_PLUGINS[kind][function.__name__] = Plugin(kind, function.__name__, function)
    return function


def reward_term[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function(served)` as a reward term that `weights` can name.

    Args:
        function: Takes `served`, which maps the column names of `requests.parquet`, and the types'
            `attributes`, to arrays for a batch of completed requests. It returns one number per
            request, which is clipped to 0..1. The oracle also calls it, on predicted values.

    Returns:
        `function`, unchanged.

    Examples:
        >>> import alansim
        >>> @alansim.reward_term
        ... def within_200_ms(served):
        ...     return served["latency_s"] < 0.2
    """
    return register_plugin(REWARD_TERM, function)


def routing_rule[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function(request, eeps)` as a routing rule that `network.routing` can name.

    Args:
        function: Returns one of `eeps`, the EEPs that can serve the request, nearest first. Each
            has a `name`, `load`, `slots`, `speed`, and its `delay` in seconds from the client. The
            request has an `id`, its arrival `time`, the names of its `client` and `proxylet`, its
            fields by name, and `draw`, a uniform random number that is the same for every learner.

    Returns:
        `function`, unchanged.

    Examples:
        >>> import alansim
        >>> @alansim.routing_rule
        ... def select_fastest(request, eeps):
        ...     return max(eeps, key=lambda eep: eep.speed)
    """
    return register_plugin(ROUTING_RULE, function)


def process[Function: Callable[..., Any]](function: Function) -> Function:
    """Register the generator `function(env, network)` as a process that `processes` can name.

    Args:
        function: A SimPy process that starts at 0 s in the simulation's environment, and ends with
            the run. In `network.eeps[name]` it can read `name`, `load`, `waiting`, `speed` and
            `slots`, and set `slots`.

    Returns:
        `function`, unchanged.

    Examples:
        >>> import alansim
        >>> @alansim.process
        ... def add_slot(env, network):
        ...     yield env.timeout(60)
        ...     network.eeps["edge"].slots += 1
    """
    return register_plugin(PROCESS, function)
