"""Resolves a learner expression, such as `snap-drift(reselect=none)`, to a learner class."""

from __future__ import annotations

import ast
import functools
import importlib.metadata
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from learners.interface import Learner, Problem, Sees, State
from learners.parameters import (
    LearnerSpecError,
    format_suggestion,
    get_feedback_levels,
    resolve_parameters,
)
from learners.user_code import (
    LoadError,
    SourceFile,
    find_entry_points,
    get_attribute,
    load_entry_point,
)

ENTRY_POINT_GROUP = "alansim.learners"

_CALL_PATTERN = re.compile(r"(?P<name>.*\.py:\w+|[^()]+?)\s*(?:\((?P<arguments>.*)\))?", re.DOTALL)
# Commas inside brackets or quotes belong to a value.
_ARGUMENT_PATTERN = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|[^,])+""")


class LearnerSource(NamedTuple):
    """A learner's source file, as it was read, and the name of its class."""

    file: SourceFile
    attribute: str


@dataclass(frozen=True)
class LearnerSpec:
    """A learner class and its validated parameters, from which each run creates an instance."""

    target: str
    """A registered name, `file.py:Class`, or the name of a class given in Python."""
    learner: type[Learner]
    explicit_parameters: dict[str, Any]
    parameters: dict[str, Any]
    name: str
    """The display name in results."""
    plugin: LearnerSource | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The pickle includes the file's source, so that a remote worker needs no copy of it.
        learner = self.plugin or self.learner
        return _unpickle_spec, (
            self.target,
            learner,
            self.explicit_parameters,
            self.parameters,
            self.name,
        )

    @functools.cached_property
    def sees(self) -> Sees:
        """The feedback level: the parameter `feedback` if it exists, or else the class's."""
        return (
            Sees(self.parameters["feedback"])
            if get_feedback_levels(self.learner)
            else self.learner.sees
        )

    @property
    def addition(self) -> str | None:
        """The learner's description of its extensions to the published method."""
        return self.learner.addition(**self.parameters)

    @property
    def has_prepare(self) -> bool:
        """Whether the learner overrides `prepare`."""
        return self.overrides_member("prepare")

    def overrides_member(self, member: str) -> bool:
        """Return whether the learner overrides `member` of `Learner`."""
        return any(member in vars(base) for base in self.learner.__mro__ if base is not Learner)

    def with_parameters(self, overrides: Mapping[str, Any]) -> LearnerSpec:
        """Return a copy with `overrides` applied to the parameters. Raises LearnerSpecError."""
        changed = create_spec(self.target, self.learner, {**self.explicit_parameters, **overrides})
        return replace(changed, plugin=self.plugin)

    def prepare(self, problem: Problem, rng: np.random.Generator) -> State | None:
        """Return the result of the learner's `prepare` for these parameters."""
        return self.learner.prepare(problem, rng, **self.parameters)

    def create_learner(
        self,
        problem: Problem,
        rng: np.random.Generator,
        state: State | None = None,
        frozen: bool = False,
    ) -> Learner:
        """Create a learner instance.

        Args:
            problem: Passed to the learner's `__init__`.
            rng: Passed to the learner's `__init__`.
            state: A state to load, if any.
            frozen: Whether to call `stop_learning`.

        Returns:
            The new learner.
        """
        learner = self.learner(problem, rng, **self.parameters)
        if self.sees is not self.learner.sees:
            learner.sees = self.sees
        if state is not None:
            learner.load_state(state)
        if frozen:
            learner.stop_learning()
        return learner


@functools.cache
def get_entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    """Return the installed learners' entry points, by name."""
    return find_entry_points(ENTRY_POINT_GROUP)


def find(learner: str | type[Learner] | LearnerSpec, *, files: bool = True) -> LearnerSpec:
    """Look up a learner and validate its parameters.

    Args:
        learner: A class, a `LearnerSpec`, or an expression such as `thompson(load=false)` or
            `file.py:Class`.
        files: Whether code may be loaded by path.

    Returns:
        The learner class with its parameters.

    Raises:
        LearnerSpecError: If the learner cannot be found or loaded, or a parameter is invalid.

    Example:
        >>> find("thompson(exploration=0.5)").parameters["exploration"]
        0.5
    """
    if isinstance(learner, LearnerSpec):
        return learner
    if not isinstance(learner, str):
        return create_spec(getattr(learner, "__name__", repr(learner)), learner, {})
    target, given = parse_expression(learner)
    if ".py:" in target and not files:
        raise LearnerSpecError(
            f'a scenario never loads code by path. If you trust the file, add -l "{learner}".'
        )
    try:
        plugin = _read_plugin(target) if ".py:" in target else None
        loaded = _load_plugin(plugin) if plugin else load_registered(target)
    except LoadError as error:
        raise LearnerSpecError(str(error)) from None
    return replace(create_spec(target, loaded, given, learner.strip()), plugin=plugin)


def create_spec(
    target: str, learner: Any, overrides: Mapping[str, Any], name: str = ""
) -> LearnerSpec:
    """Return the `LearnerSpec` of a class and its parameters, or raise LearnerSpecError."""
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        raise LearnerSpecError(
            f"{target} is not a learner. Subclass learners.Learner, "
            "or wrap a function in learners.from_request."
        )
    if not isinstance(learner.sees, Sees):
        raise LearnerSpecError(
            f"{target}: sees must be a member of learners.Sees, got {learner.sees!r}."
        )
    if reason := learner.get_unavailable_reason():
        raise LearnerSpecError(f"{target}: {reason}")
    try:
        parameters = resolve_parameters(learner, overrides)
    except LearnerSpecError as error:
        raise LearnerSpecError(f"{target}: {error}") from None
    return LearnerSpec(
        target, learner, dict(overrides), parameters, name or format_expression(target, overrides)
    )


def parse_expression(text: str) -> tuple[str, dict[str, Any]]:
    """Split `name(key=value, ...)` into the name and the parameters, without evaluating code."""
    call = _CALL_PATTERN.fullmatch(text.strip())
    if not call:
        raise LearnerSpecError(f"cannot parse '{text}'. Write NAME or NAME(PARAMETER=VALUE, ...).")
    parameters: dict[str, Any] = {}
    for argument in filter(str.strip, _ARGUMENT_PATTERN.findall(call["arguments"] or "")):
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not (key and equals and value):
            raise LearnerSpecError(f"cannot parse '{argument.strip()}'. Write PARAMETER=VALUE.")
        if key in parameters:
            raise LearnerSpecError(f"{call['name']}: {key} is given twice. Remove one.")
        parameters[key] = parse_literal(value)
    return call["name"], parameters


def format_expression(target: str, parameters: Mapping[str, Any]) -> str:
    """Format a learner expression. This is the inverse of `parse`."""

    def format_value(value: Any) -> str:
        is_bare_word = isinstance(value, str) and re.fullmatch(r"[\w@-]+", value)
        return value if is_bare_word and parse_literal(value) == value else repr(value)

    arguments = ", ".join(f"{key}={format_value(value)}" for key, value in parameters.items())
    return f"{target}({arguments})" if parameters else target


def parse_literal(text: str) -> Any:
    """Parse a Python literal, `true` or `false`. Return any other text unchanged."""
    if text in ("true", "false"):
        return text == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def load_registered(name: str) -> Any:
    """Return the object that the entry point `name` refers to. Raises LearnerSpecError."""
    if name.endswith(".py"):
        raise LearnerSpecError(f"'{name}' has no class name. Write {name}:ClassName.")
    if name not in get_entry_points():
        raise LearnerSpecError(
            f"there is no learner '{name}'. {format_suggestion(name, get_entry_points())}"
        )
    try:
        return load_entry_point(get_entry_points()[name])
    except LoadError as error:
        raise LearnerSpecError(str(error)) from None


def _read_plugin(target: str) -> LearnerSource:
    file, _, attribute = target.rpartition(":")
    return LearnerSource(SourceFile.read(file), attribute)


def _load_plugin(plugin: LearnerSource) -> Any:
    file, attribute = plugin
    module = file.load()
    if attribute not in (namespace := vars(module)):
        classes = {name: value for name, value in namespace.items() if isinstance(value, type)}
        class_names = [
            name for name, candidate in classes.items() if candidate.__module__ == module.__name__
        ]
        raise LearnerSpecError(
            f"{file.path} has no '{attribute}'. {format_suggestion(attribute, class_names)}"
        )
    return get_attribute(module, attribute)


def _unpickle_spec(target: str, learner: Any, *other_fields: Any) -> LearnerSpec:
    if isinstance(learner, LearnerSource):
        return replace(LearnerSpec(target, _load_plugin(learner), *other_fields), plugin=learner)
    return LearnerSpec(target, learner, *other_fields)
