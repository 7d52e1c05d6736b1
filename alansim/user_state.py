"""Pickling, copying and hashing the user's functions together with the variables that they use."""

import contextlib
import dis
import functools
import hashlib
import io
import itertools
import operator
import pickle
import sys
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, GeneratorType, LazyImportType, MethodType, ModuleType
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from learners import Learner
from learners.user_code import IS_LOADING

_LIBRARY_PACKAGES = {"alansim", "learners", *sys.stdlib_module_names}
_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)
_PLAIN_TYPES = {*_SCALAR_TYPES, tuple}
_IGNORED_CLASS_ATTRIBUTES = {
    "__firstlineno__",
    "__slotnames__",
    "__doc__",
    "__dict__",
    "__weakref__",
}


def serialize(value: object) -> bytes:
    """`cloudpickle.dumps`, for functions that may use `lazy` imports."""
    _LazyImportPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def copy_state[Value](value: Value) -> Value:
    """Deep-copy `value`, including the functions and classes that are not importable.

    Modules, importable functions and classes, and unpicklable objects, such as files, are shared.
    So is a list that the functions only append to, since it cannot affect them.
    """
    (scanner := _CopyPickler(io.BytesIO())).dump(value)
    pickler = _CopyPickler(buffer := io.BytesIO())
    pickler.shared |= _find_append_only_lists(scanner.functions)
    pickler.dump(value)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, object_id: int) -> object:
            return pickler.shared[object_id]

    with IS_LOADING.set(True):  # The copy of a Scheduler subclass must not replace the original.
        return Unpickler(io.BytesIO(buffer.getvalue())).load()  # type: ignore[no-any-return]


def hash_state(value: object) -> str:
    """Hash `value` with all the user's code and data that it refers to.

    Unlike a pickle's hash, the result is the same in every process. A library's code counts only
    by its name, and an unpicklable object only by its type. Append-only lists are left out.
    """
    functions = {item for item, _ in _traverse_objects(value, {}) if isinstance(item, FunctionType)}
    digest = hashlib.sha256()
    for _, description in _traverse_objects(value, _find_append_only_lists(functions)):
        digest.update(description)
    return digest.hexdigest()


def _traverse_objects(
    value: object, excluded_ids: Container[int]
) -> Iterator[tuple[object, bytes]]:
    """Yield each object reachable from `value`, with bytes that describe it but not its members."""
    stack = [value]
    visited: dict[int, tuple[int, object]] = {}  # Holding the object keeps its id unique.
    while stack:
        item = stack.pop()
        if type(item) in _SCALAR_TYPES:
            yield item, pickle.dumps(item)
        elif id(item) in visited:
            yield item, b"reference %d" % visited[id(item)][0]
        elif id(item) not in excluded_ids:
            if type(item) not in (tuple, frozenset):  # Equal ones may be one object.
                visited[id(item)] = len(visited), item
            components = _list_components(item)
            yield item, f"{type(item).__name__} {len(components)}".encode()
            stack += components


class _FailedImport:
    """Replaces a lazy import that cannot be resolved. Like it, this raises only when it is used."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise ImportError(self._message)

    __getattr__ = __call__


class _LazyImportPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            try:
                return operator.getitem, ([value.resolve()], 0)
            except Exception as error:
                return _FailedImport, (f"{value} failed: {error}",)
        if isinstance(value, FunctionType) and not _is_library(value.__globals__):
            value.__globals__.update(_resolve_globals(value))
        return super().reducer_override(value)


class _CopyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.shared: dict[int, object] = {}
        self.functions: set[FunctionType] = set()

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            # Given the tracking id, cloudpickle would return the original class in this process.
            create_class, (*arguments, _, extra), *rest = reduced
            return create_class, (*arguments, None, extra), *rest
        return reduced

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _PLAIN_TYPES or _is_script_class(value):
            return None
        if isinstance(value, FunctionType):
            self.functions.add(value)
        if id(value) not in self.shared:
            if _is_generator(value):
                [self.shared[id(value)]] = itertools.tee(_get_unconsumed_iterator(value), 1)
            elif isinstance(value, type | ModuleType | CodeType) or not self._is_picklable(value):
                self.shared[id(value)] = value
            else:
                return None
        return id(value)

    def _is_picklable(self, value: Any) -> bool:
        if isinstance(value, io.IOBase):  # cloudpickle would replace it with its content.
            return False
        if _is_script_class(type(value)) and "__getattr__" in vars(type(value)):
            return False  # It would be called before the copy has its attributes.
        native_types = (*_SCALAR_TYPES, list, tuple, dict, set, FunctionType, pickle.PickleBuffer)
        if type(value) in native_types or type(value) in self.dispatch_table:
            return True
        return isinstance(_reduce_value(value), tuple)  # A string would name a global, not copy it.


def _is_script_class(value: object) -> bool:
    """Return whether `value` is a class of the user's that cannot be imported."""
    if not isinstance(value, type):
        return False
    module = sys.modules.get(value.__module__)
    is_importable = value.__module__ != "__main__" and "<locals>" not in value.__qualname__
    return not is_importable and not (module and _is_library(vars(module)))


def _is_plain_data(values: Iterable[Any]) -> bool:
    """Return whether `values` are all scalars, or tuples of them."""
    return all(
        type(value) in _SCALAR_TYPES or (type(value) is tuple and _is_plain_data(value))
        for value in values
    )


def _find_append_only_lists(functions: set[FunctionType]) -> dict[int, object]:
    """Return, by id, the global and closure lists used only as in `name.append(...)`."""
    appended_lists, read_ids = {}, set()
    for function in (function for function in functions if not _is_library(function.__globals__)):
        scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": _read_closure(function)}
        for instruction, next_instruction in itertools.pairwise(
            _list_instructions(function.__code__)
        ):
            if (
                instruction.opname in scopes
                and type(value := scopes[instruction.opname].get(instruction.argval)) is list
            ):
                if next_instruction.opname == "LOAD_ATTR" and next_instruction.argval in (
                    "append",
                    "extend",
                    "clear",
                ):
                    appended_lists[id(value)] = value
                else:
                    read_ids.add(id(value))
    return {list_id: value for list_id, value in appended_lists.items() if list_id not in read_ids}


def _read_closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            values[name] = cell.cell_contents
    return values


def _is_generator(value: object) -> bool:
    return isinstance(value, GeneratorType) or type(value).__module__ == "itertools"


@functools.cache
def _get_unconsumed_iterator(iterator: Iterator[Any]) -> Iterator[Any]:
    """A generator cannot be copied, but a `tee` that is never advanced can replay its items."""
    return itertools.tee(iterator, 1)[0]


def _reduce_value(value: object) -> Any:
    """Return the result of pickle's reduce protocol, or None if `value` is unpicklable."""
    with contextlib.suppress(Exception):  # Each type chooses what to raise.
        return value.__reduce_ex__(4)
    return None


def _is_library(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of the standard library, alansim or an installed package."""
    if str(namespace.get("__name__")).partition(".")[0] in _LIBRARY_PACKAGES:
        return True
    directories = Path(namespace.get("__file__") or "").parts
    return "site-packages" in directories or "dist-packages" in directories


def _list_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname != "EXTENDED_ARG"
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_instructions(constant)


def _resolve_globals(function: FunctionType) -> dict[str, Any]:
    """Return the globals that `function` reads, after completing the lazy imports among them."""
    values: dict[str, Any] = {}
    module = None
    for instruction in _list_instructions(function.__code__):
        name, value = instruction.argval, None
        with contextlib.suppress(Exception):  # The run reports a failed import if it needs it.
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                value = function.__globals__[name]
                values[name] = value = value.resolve() if type(value) is LazyImportType else value
            elif instruction.opname == "LOAD_ATTR" and module:
                value = getattr(module, name, None)  # This imports a lazy submodule.
        module = value if isinstance(value, ModuleType) else None
    return values


def _list_function_components(function: FunctionType) -> list[Any]:
    components: list[Any] = [function.__qualname__, *_read_closure(function).values()]
    if _is_library(function.__globals__):
        return [function.__module__, *components]
    components += [function.__code__, function.__defaults__, function.__kwdefaults__]
    global_values = _resolve_globals(function)
    components += [vars(function), *global_values.items()]
    # For a user-defined module, hash only the attributes that the function accesses.
    instructions = _list_instructions(function.__code__)
    attributes = sorted(
        {instruction.argval for instruction in instructions if instruction.opname == "LOAD_ATTR"}
    )
    modules = [value for value in global_values.values() if type(value) is ModuleType]
    for module in modules:
        if not _is_library(namespace := vars(module)):
            values = [namespace[name] for name in attributes if name in namespace]
            components += values
            modules += [
                value for value in values if type(value) is ModuleType and value not in modules
            ]
    return components


def _list_class_components(cls: type) -> list[Any]:
    module = sys.modules.get(cls.__module__)
    # `from_policy` and `from_request` make classes, which may be attributed to a library's module.
    is_dynamic = issubclass(cls, Learner) and getattr(module, cls.__name__, None) is not cls
    if module and _is_library(vars(module)) and not is_dynamic:
        return [cls.__module__, cls.__qualname__]
    members = [item for item in vars(cls).items() if item[0] not in _IGNORED_CLASS_ATTRIBUTES]
    return [cls.__qualname__, *cls.__bases__, *members]


def _list_components(value: Any) -> list[Any]:
    """Return the values that determine the behaviour of `value`."""
    cls = type(value)
    match value:
        case FunctionType():
            return _list_function_components(value)
        case type():
            return _list_class_components(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case ModuleType():
            return [value.__name__]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case set() | frozenset():
            return sorted(map(hash_state, value))
        case np.ndarray() if not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
    if cls in (list, tuple, dict):
        items = list(value.items() if cls is dict else value)
        return [repr(items)] if _is_plain_data(items) else items
    if hasattr(cls, "state_dict"):  # A torch module. Prediction changes its other attributes.
        scalars = {k: v for k, v in vars(value).items() if type(v) in _SCALAR_TYPES}
        return [cls, dict(value.state_dict()), scalars | {"training": None}]
    if hasattr(cls, "get_parameters") and hasattr(value, "policy"):  # A stable-baselines3 model.
        return [cls, value.policy]
    if hasattr(cls, "untyped_storage"):  # A torch tensor, whose pickle contains an address.
        return [value.tolist()]
    if callable(value) and hasattr(value, "__wrapped__"):  # As by functools.cache or numba.njit.
        return [cls, value.__wrapped__]
    reduced = _reduce_value(value)
    if not isinstance(reduced, tuple):
        return [cls, reduced]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
