"""A scenario's YAML as built-in values with line numbers, and overrides by dotted key."""

import contextlib
import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from alansim.errors import InputError, KeyPath
from alansim.schema.services import Proxylet

MAX_BYTES = 10_000_000
MAX_DEPTH = 20
MAX_VALUES = 500_000

# YAML 1.2's plain scalars. PyYAML implements 1.1, which parses `NO` as false.
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,30})")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_KEYWORD_VALUES = {"true": True, "false": False, "null": None, "~": None, "": None}


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    file: Path
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden_keys: tuple[KeyPath, ...] = ()
    implied_keys: tuple[KeyPath, ...] = ()
    """The keys of the intermediate mappings that overrides created."""

    @classmethod
    def read(cls, file: Path) -> Document:
        try:
            if file.stat().st_size > MAX_BYTES:
                raise InputError(
                    f"the limit is {MAX_BYTES:,} bytes, got {file.stat().st_size:,}. Move links to "
                    "a topology file.",
                    file=file,
                )
            return cls.parse(file.read_bytes(), file)
        except OSError as error:
            raise InputError(f"{error.strerror}. Expected a scenario file.", file=file) from None

    @classmethod
    def parse(cls, text: str | bytes, file: Path) -> Document:
        builder = _YamlBuilder(file)
        data = builder.build(text)
        if not isinstance(data, dict):
            raise InputError(
                f"a scenario must be a mapping, got {data!r:.60}. `alansim init` writes one.",
                file=file,
                line=1,
            )
        return cls(data, file, builder.lines)

    @classmethod
    def from_mapping(cls, data: Mapping[str, Any]) -> Document:
        return cls(convert_to_builtins(data), Path("scenario"))

    def with_overrides(self, overrides: Mapping[str, Any]) -> Document:
        """Return a copy with `overrides` applied by dotted key, as in `network.links.0.delay`."""
        data, implied_keys = copy.deepcopy(self.data), list(self.implied_keys)
        with self.locate_errors():
            keys = [
                _set_dotted_key(data, key, convert_to_builtins(value), implied_keys)
                for key, value in overrides.items()
            ]
        return Document(
            data, self.file, self.lines, (*self.overridden_keys, *keys), tuple(implied_keys)
        )

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add the file and line number of its key to an InputError raised in the block."""
        try:
            yield
        except InputError as error:
            raise error if error.file else self._locate_error(error) from None

    def _locate_error(self, error: InputError) -> InputError:
        key = error.key
        for override_key in self.overridden_keys:
            if key[: len(override_key)] == override_key or (
                key == override_key[: len(key)] and key not in self.lines
            ):
                return InputError(error.message, key, f"{self.file}, as changed by an option")
        located_key = next(
            (key[:length] for length in range(len(key), 0, -1) if key[:length] in self.lines), ()
        )
        return InputError(error.message, key, self.file, self.lines.get(located_key))


def parse_value(text: str) -> Any:
    """Parse a command-line value as YAML."""
    if text.lstrip("[").startswith("%"):  # A date format, unquoted by the shell.
        return text
    try:
        return _YamlBuilder(Path()).build(text)
    except InputError as error:
        raise InputError(f"cannot read '{text}': {error.message}") from None


def dump_yaml(data: Any, flow: bool | None = None, width: int = 100) -> str:
    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_string(dumper: Dumper, value: str) -> yaml.Node:
        style = None if _parse_scalar(value) == value else "'"
        value = value.encode(errors="backslashreplace").decode()  # A path need not be UTF-8.
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, represent_string)
    return yaml.dump(
        data,
        Dumper=Dumper,
        sort_keys=False,
        default_flow_style=flow,
        allow_unicode=True,
        width=width,
    )


def _parse_scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else _KEYWORD_VALUES.get(text.lower(), text)


def convert_to_builtins(value: Any) -> Any:
    """Convert `value` to the built-in types that parsing YAML produces."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_builtins(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _count_type_name_parts(parts: list[str], value: Any) -> int:
    """Count the leading `parts` that name a catalogue's type, which the document does not list."""
    for index, part in enumerate(parts[1:], start=1):
        if part in Proxylet.model_fields:
            return index
    return len(parts) if value is None or isinstance(value, dict) else 1


def _set_dotted_key(
    data: dict[str, Any], dotted_key: str, value: Any, implied_keys: list[KeyPath]
) -> KeyPath:
    parts = re.sub(r"\[(\d+)\]", r".\1", dotted_key.strip()).split(".")
    if parts[0] == "learner" and len(parts) > 1 and not isinstance(data.get("learner"), dict):
        data["learner"] = {"name": data["learner"]} if data.get("learner") else {}
    key: KeyPath = ()
    container: Any = data
    while True:
        segment: str | int
        if isinstance(container, dict):
            # A name may contain dots, so match the longest existing key.
            length = next(
                (
                    length
                    for length in range(len(parts), 1, -1)
                    if ".".join(parts[:length]) in container
                ),
                1,
            )
            if length == 1 and key == ("proxylets",) and isinstance(container.get("file"), str):
                length = _count_type_name_parts(parts, value)
            segment, parts = ".".join(parts[:length]), parts[length:]
        elif (
            isinstance(container, list) and parts[0].isdecimal() and int(parts[0]) < len(container)
        ):
            segment, parts = int(parts[0]), parts[1:]
        elif isinstance(container, list):
            raise InputError(
                f"cannot set {dotted_key}: the list has {len(container)} items, indexed from 0.",
                key,
            )
        else:
            raise InputError(
                f"cannot set {dotted_key}: expected a mapping or a list, got the scalar "
                f"{container!r:.60}.",
                key,
            )
        key = (*key, segment)
        if not parts:
            is_removed = value is None and isinstance(container, dict) and segment in container
            container[segment] = value
            if is_removed:
                del container[segment]
            return key
        if isinstance(container, dict) and container.get(segment) is None:
            container[segment] = {}
            implied_keys.append(key)
        container = container[segment]


class _YamlBuilder:
    """Builds values from the parser's events, so that no tag can construct an object."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.value_count = 0

    def build(self, text: str | bytes) -> Any:
        try:
            self.events: Iterator[Any] = iter(yaml.parse(text, yaml.CSafeLoader))
            next(self.events)
            if isinstance(next(self.events), yaml.StreamEndEvent):
                return None
            value = self._build_value(next(self.events), ())
            next(self.events)
            if not isinstance(next_event := next(self.events), yaml.StreamEndEvent):
                raise self._make_error(
                    "expected one YAML document, got a second. Remove the `---`.", (), next_event
                )
        except yaml.MarkedYAMLError as error:
            mark = error.context_mark if "flow" in (error.context or "") else error.problem_mark
            raise InputError(
                f"this is not valid YAML: {error.problem}. Check the brackets, colons and "
                "indentation, and that there are no tabs or no-break spaces.",
                file=self.file,
                line=mark.line + 1 if mark else None,
            ) from None
        except yaml.YAMLError:
            raise InputError(
                "the file is not UTF-8 text. Save it as UTF-8.", file=self.file
            ) from None
        return value

    def _build_value(self, event: Any, key: KeyPath) -> Any:
        self.lines.setdefault(key, event.start_mark.line + 1)
        initial_count = self.value_count
        is_alias = isinstance(event, yaml.AliasEvent)
        if is_alias and event.anchor not in self.anchors:
            raise self._make_error(
                f"*{event.anchor} is unknown. Define &{event.anchor} first.", key, event
            )
        value, size = self.anchors[event.anchor] if is_alias else (None, 1)
        self.value_count += size
        if (
            self.value_count > MAX_VALUES
            or len(key) + (_get_depth(value) if is_alias else 0) > MAX_DEPTH
        ):
            raise self._make_error(
                f"the limit is {MAX_VALUES:,} values, including alias expansions, nested "
                f"{MAX_DEPTH} deep.",
                key[:3],
                event,
            )
        if is_alias:
            return copy.deepcopy(value)
        if event.tag:
            raise self._make_error(f"YAML tags are not supported, got {event.tag!r}.", key, event)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [
                self._build_value(item, (*key, i))
                for i, item in enumerate(self._iter_child_events())
            ]
        else:
            value = self._build_mapping(key)
        if event.anchor:
            self.anchors[event.anchor] = value, self.value_count - initial_count
        return value

    def _build_mapping(self, key: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._iter_child_events():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._make_error(
                    f"a key must be a scalar, got a YAML {type(event).__name__}. Check the "
                    "brackets.",
                    key,
                    event,
                )
            child_key = (*key, event.value)
            if event.value in mapping:
                message = (
                    f"the key '{event.value}' is already on line {self.lines[child_key]}. Remove "
                    "one of them."
                )
                raise self._make_error(message, child_key, event)
            self._record_line(child_key, event)
            value = next(self.events)
            if isinstance(value, yaml.ScalarEvent) and not (
                value.value or value.style or value.tag
            ):
                # Treated as unset, an empty `queue` or `server` would silently change the model.
                message = (
                    f"'{event.value}' has no value. Add one after a colon and a space, or "
                    "remove it."
                )
                raise self._make_error(message, child_key, event)
            mapping[event.value] = self._build_value(value, child_key)
        merge_bases = mapping.pop("<<", [])
        for base in merge_bases if isinstance(merge_bases, list) else [merge_bases]:
            if not isinstance(base, dict):
                raise InputError(
                    f"`<<` requires a mapping or its alias, got {base!r:.60}.",
                    key,
                    self.file,
                    self.lines[key],
                )
            mapping = {**base, **mapping}
        return mapping

    def _record_line(self, key: KeyPath, event: Any) -> None:
        self.lines[key] = event.start_mark.line + 1

    def _iter_child_events(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _make_error(self, message: str, key: KeyPath, event: Any) -> InputError:
        return InputError(message, key, self.file, event.start_mark.line + 1)


def _get_depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_get_depth, children), default=0) if isinstance(value, dict | list) else 0
