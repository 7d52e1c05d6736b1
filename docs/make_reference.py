"""Generate reference/scenario.md and scenario.schema.json from the scenario schema."""

import ast
import functools
import inspect
import itertools
import json
import math
import re
import types
import typing
from pathlib import Path

from pydantic import BeforeValidator, PlainValidator
from pydantic.fields import FieldInfo

from alansim.model.terms import TERMS
from alansim.network.routing import RULES
from alansim.readers.topology import generators, graph
from alansim.readers.traces.rows import MAX_ROWS
from alansim.scenario import checks, document
from alansim.schema import events, feedback, network, units, values
from alansim.schema import settings as schema
from alansim.schema import topology as spec
from alansim.schema import trace as traces
from alansim.schema.distributions import DISTRIBUTION_CLASSES, Constant, Distribution
from alansim.schema.workload import MAX_PATTERNS
from alansim.simulation.simulation import MAX_IN_FLIGHT
from alansim.workload.arrivals import MAX_BURSTS
from alansim.workload.mobility import MAX_MOVES
from alansim.workload.timeline import MAX_FAILURES

INTRODUCTION = f"""# Scenario reference

<!-- Written by docs/make_reference.py from the schema. Edit those, and run it again. -->

A scenario is one YAML file. [The model](../concepts/model.md) says what its parts do, and
[the bundled scenarios](bundled-scenarios.md) are examples. `alansim validate FILE` checks one, and
[`--set`](../guides/studies.md#changing-a-value) changes a key for one command.

For completion and checks in an editor that uses the YAML language server, start the file with the
path to a copy of [the JSON Schema](../scenario.schema.json):

```yaml
# yaml-language-server: $schema=scenario.schema.json
```

Bare words are read as in YAML 1.2, so `NO` is a name. Anchors, aliases and `<<` work. Tags, unknown
keys and repeated keys are refused. Paths are relative to the scenario's file.

## Values

| Kind | Units | Examples |
|---|---|---|
| time | `ns`, `us` or `µs`, `ms`, `s`, `min`, `h`, `d`, or their names | `20 ms`, `1.5 hours` |
| size | `B` or `bit`, after `k`, `M`, `G`, `T` (powers of 1,000) or `Ki`, `Mi`, `Gi`, `Ti` (of \
1,024) | `60 kB`, `1 MiB` |
| bandwidth | A size over a time, or `bps` with a prefix. `Mb/s` is megabits | `2 Mbit/s`, \
`250 kB/s` |
| rate | Over a time, or `Hz` | `4/s`, `100/min` |
| share | None, from 0 to 1, or `%` | `0.03`, `3%` |
| power, energy | `W`; `J` or `Wh`. After `p`, `n`, `u` or `µ`, `m`, `k` or `M` | `45 W`, \
`150 mJ` |
| energy per bit | An energy over a size | `300 nJ/bit` |
| plain number | None | `2`, `0.5` |
| signed number | None | `2`, `-0.5` |

Only a signed number may be negative, and 0 needs no unit. Any other \
lies between {units.MIN_MAGNITUDE:g} and \
{units.MAX_MAGNITUDE:g}.

| Distribution | Draws |
|---|---|
| `{{exponential: MEAN}}` | Exponentially |
| `{{uniform: [LOW, HIGH]}}` | Evenly between the two |
| `{{lognormal: {{median: M, sigma: S}}}}` | With S, at most 10, as the logarithm's standard \
deviation |
| `{{choice: [A, B, ...]}}` | One of these, each as likely. Repeat a value to weight it |
| `{{pareto: {{shape: A, scale: LEAST}}}}` | With a heavy tail. A must be above 1 |
| `{{quantiles: [LEAST, ..., GREATEST]}}` | Between evenly spaced measured quantiles |
"""

LIMITS = {
    "Bytes in a scenario": document.MAX_BYTES,
    "Values in a scenario, each use of an alias counted": document.MAX_VALUES,
    "Depth of nesting": document.MAX_DEPTH,
    "Nodes": graph.MAX_NODES,
    "Links in a topology": graph.MAX_LINKS,
    "Rows in a trace": MAX_ROWS,
    "Requests in a run": checks.MAX_REQUESTS,
    "Choices, which are types × routes": checks.MAX_CHOICES,
    "Epochs": checks.MAX_EPOCHS,
    "Choices × epochs, and choices × `epoch_length`": checks.MAX_CELLS,
    "Years from the start to the last arrival": 20,
    "Patterns, with those that events add": MAX_PATTERNS,
    "Random failures expected in a run": MAX_FAILURES,
    "Moves of users expected in a run": MAX_MOVES,
    "Changes of state of bursty arrivals": MAX_BURSTS,
    "Requests in flight at once. This one stops a run, and names the overload": MAX_IN_FLIGHT,
}

MAX_REPEATED_ROWS = 4
"""A table that shares more rows than this with an earlier one links to them instead."""

NAME_SCHEMA = {"type": ["string", "integer"]}
PRIMITIVE_TYPES = {
    str: ("text", {"type": "string"}),
    bool: ("`true` or `false`", {"type": "boolean"}),
    typing.Any: ("anything", {}),
}


def describe_enum(names):
    labels = (
        f"`{name if name.isidentifier() or '-' in name else json.dumps(name)}`" for name in names
    )
    return ", ".join(labels).replace("|", "\\|"), {"enum": list(names)}


def build_union(*schemas):
    return {"anyOf": list(schemas)}


def build_object_schema(properties, required=()):
    object_schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return object_schema | ({"required": list(required)} if required else {})


def build_quantity_schema(dimension):
    """Require some unit. A pattern that listed every unit would be unreadable in an editor."""
    number = r"^\s*\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"
    bare = {"type": "number", "minimum": 0, "maximum": 0 if dimension.unit else dimension.maximum}
    text = {"type": "string", "pattern": number + ("[^\\d\\s.]" if dimension.unit else "%?\\s*$")}
    return {"type": ["number", "string"]} if dimension.signed else build_union(bare, text)


def build_distribution_schema(dimension):
    scalar = build_quantity_schema(dimension)
    arguments = {
        "exponential": scalar,
        "uniform": {"type": "array", "items": scalar, "minItems": 2, "maxItems": 2},
        "lognormal": build_object_schema(
            {"median": scalar, "sigma": {"type": "number"}}, ["median", "sigma"]
        ),
        "choice": {"type": "array", "items": scalar, "minItems": 1},
        "pareto": build_object_schema(
            {"shape": {"type": "number"}, "scale": scalar}, ["shape", "scale"]
        ),
        "quantiles": {"type": "array", "items": scalar, "minItems": 2},
    }
    kinds = build_object_schema({kind: arguments[kind] for kind in DISTRIBUTION_CLASSES})
    return build_union(scalar, kinds | {"minProperties": 1, "maxProperties": 1})


@functools.cache
def read_field_docstrings(section):
    """Return the docstring of each field of `section`, including inherited fields."""
    docstrings = {}
    for base in reversed(section.__mro__[: section.__mro__.index(values.Section)]):
        body = ast.parse(inspect.getsource(base)).body[0].body
        for field, text in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                docstrings[field.target.id] = text.value.value
    return docstrings


class Annotation:
    """A type and its `Annotated` metadata."""

    def __init__(self, kind):
        self.metadata = []
        while True:
            origin, arguments = typing.get_origin(kind), typing.get_args(kind)
            if origin is typing.Annotated:
                kind, *metadata = arguments
                for item in metadata:
                    self.metadata += item.metadata if isinstance(item, FieldInfo) else [item]
            elif origin in (typing.Union, types.UnionType) and type(None) in arguments:
                kind = arguments[0]
            else:
                break
        self.kind, self.origin, self.arguments = kind, origin, arguments
        self.checks = [item.func for item in self.metadata if hasattr(item, "func")]
        self.dimension = None
        for item in self.metadata:
            if isinstance(item, BeforeValidator) and inspect.ismethod(item.func):
                self.dimension = item.func.__self__
            elif isinstance(item, PlainValidator) and isinstance(item.func, functools.partial):
                [self.dimension] = item.func.args

    def get_bound(self, name, default=None):
        return next((getattr(n, name) for n in self.metadata[::-1] if hasattr(n, name)), default)


class ReferenceBuilder:
    def __init__(self):
        self.paths, self.tables, self.definitions = {}, {}, {}

    def add_definition(self, name, definition):
        self.definitions[name] = definition
        return {"$ref": f"#/$defs/{name}"}

    def describe_section(self, section, path):
        """Return a link to the section's table, which is created at its first occurrence."""
        if section not in self.paths:
            self.paths[section], self.tables[path] = path, {}
            members = events.EVENT_CLASSES.values() if section is events.Event else [section]
            fields = {name: member for member in members for name in member.model_fields}
            properties = {
                n.rstrip("_"): self.describe_key(member, n, path) for n, member in fields.items()
            }
            required = [n for n, field in section.model_fields.items() if field.is_required()]
            definition = build_object_schema(properties, required)
            if section is events.Event:
                definition |= {"minProperties": 2, "maxProperties": 2}
                definition["oneOf"] = [{"required": ["epoch"]}, {"required": ["time"]}]
            if section.shorthand_key:
                definition = build_union(definition, NAME_SCHEMA)
            self.add_definition(section.__name__, definition)
        link = f"[mapping]({format_anchor(self.paths[section])})"
        short = f", or its `{section.shorthand_key}` alone" * bool(section.shorthand_key)
        return link + short, {"$ref": f"#/$defs/{section.__name__}"}

    def describe_key(self, section, name, path):
        field = section.model_fields[name]
        key = field.alias or name
        key_path = f"{path}.{key}".lstrip(".")
        annotation = Annotation(field.rebuild_annotation())
        description, fragment = self.apply_overrides(
            section, name, key_path, *self.describe_value(annotation, key_path)
        )
        text = read_field_docstrings(section)[name]
        required = field.is_required() and not issubclass(section, events.Event)
        default = "required" if required else self.format_default(field.default, annotation)
        self.tables[path][key] = f"| `{key}` | {description} | {default} | {text} |"
        if field.default is None:
            fragment = build_union(fragment, {"type": "null"})
        return {"description": text, **fragment}

    def apply_overrides(self, section, name, path, description, fragment):
        """Handle keys that are validated by code instead of by their type annotations."""
        match section, name:
            case network.NetworkConfig, "clients":
                return f"{description}, or `all`", build_union(fragment, {"const": "all"})
            case network.NetworkConfig, "eeps":
                by_rule, rule = self.describe_section(network.CentralEepConfig, path)
                return f"{description}; or one {by_rule} with `most_central`", build_union(
                    fragment, rule
                )
            case network.NetworkConfig, "routing":
                rules = describe_enum(RULES)[0]
                return f"{rules}, an EEP or your rule; a list of those; or `learner`", build_union(
                    NAME_SCHEMA, fragment
                )
            case feedback.Criterion, "weights":
                terms = describe_enum(TERMS)[0]
                return f"plain numbers for any of {terms}, or your terms", fragment
            case schema.ScenarioSettings, "proxylets":
                file = build_union({"type": "string"}, fragment["additionalProperties"])
                description += ", or [`{file: CATALOGUE}`](../guides/catalogues.md)"
                return description, fragment | {"properties": {"file": file}}
            case schema.ScenarioSettings, "learner":
                return "name or mapping", {"type": ["string", "object"]}
            case spec.TopologySpec, "generator":
                return describe_enum(generators.GENERATORS)
            case spec.TopologySpec, "parameters":
                return "mapping", fragment
            case spec.Defaults, "bandwidth":
                return description, build_union(fragment, {"const": "unlimited"})
            case _, "where" if issubclass(section, traces.TableSpec):
                cells = {"type": ["string", "number", "boolean", "array"]}
                condition = build_union(cells, build_object_schema({"is": cells, "not": cells}))
                description = (
                    f"texts, lists of texts or {description.replace('by name', 'by column')}"
                )
                return description, fragment | {"additionalProperties": condition}
            case traces.TraceSpec, "window":
                return description, build_union(
                    fragment, {"type": "array", "minItems": 2, "maxItems": 2}
                )
        return description, fragment

    def describe_value(self, annotation, path):
        """Return the allowed values, as a description and as JSON Schema."""
        kind, arguments, get_bound = annotation.kind, annotation.arguments, annotation.get_bound
        if kind == Distribution | traces.Column:
            column = self.describe_section(traces.Column, path)[1]
            return "distribution or column", build_union(
                build_distribution_schema(units.SIGNED), column
            )
        if dimension := annotation.dimension:
            description = dimension.name.partition(" ")[2]
            name = description.replace(" ", "_")
            if kind is not float:
                return f"{description} or distribution", self.add_definition(
                    f"{name}s", build_distribution_schema(dimension)
                )
            if get_bound("le"):
                description += f", {get_bound('ge', 0):,g} to {get_bound('le'):,.0f}"
            elif values.check_positive in annotation.checks:
                description += " above 0"
            return description, self.add_definition(name, build_quantity_schema(dimension))
        if annotation.origin is typing.Literal:
            return describe_enum(arguments)
        if annotation.origin in (list, dict):
            return self.describe_collection(annotation, path)
        if isinstance(kind, type) and issubclass(kind, values.Section):
            return self.describe_section(kind, path)
        if kind is int:
            low, high = get_bound("ge"), get_bound("le")
            description = f"integer from {low}" + f" to {high:,}" * (high < 10**9)
            return description, {"type": "integer", "minimum": low, "maximum": high}
        if kind == str | int:
            return "heading or position", NAME_SCHEMA
        return (
            ("name", NAME_SCHEMA)
            if kind is str and get_bound("max_length")
            else PRIMITIVE_TYPES[kind]
        )

    def describe_collection(self, annotation, path):
        is_list = annotation.origin is list
        description, fragment = self.describe_value(
            Annotation(annotation.arguments[-1]), path + (".N" if is_list else ".NAME")
        )
        low, high = annotation.get_bound("min_length"), annotation.get_bound("max_length")
        count = f"{low} " if low and low == high else f"up to {high:,} " if high else ""
        count = count or (f"at least {low} " if low and low > 1 else "")
        json_type, members_key, suffix = (
            ("array", "items", "Items")
            if is_list
            else ("object", "additionalProperties", "Properties")
        )
        bounds = {f"{end}{suffix}": n for end, n in (("min", low), ("max", high)) if n}
        plural = re.sub(
            r"(mapping|name|time|size|share|number|bandwidth)\b", r"\1s", description, count=1
        )
        description = f"list of {count}{plural}" if is_list else f"{count}{plural}, by name"
        return description, {"type": json_type, members_key: fragment, **bounds}

    def format_default(self, value, annotation):
        value = value.value if isinstance(value, Constant) else value
        if value == {"name": schema.DEFAULT_LEARNER}:
            value = schema.DEFAULT_LEARNER
        value = value[0] if value == ["nearest"] else value
        if isinstance(value, float):
            unit = annotation.dimension.unit if value else ""
            return "no limit" if value == math.inf else f"{value:,g} {unit}".strip()
        if isinstance(value, bool | str):
            return f"`{str(value).lower()}`"
        return str(value) if isinstance(value, int) else ""


def format_anchor(path):
    return "#" + re.sub(r"\W", "", path.lower())


def format_section(path, tables):
    """Format one table. Rows that repeat an earlier table are replaced by a link."""
    rows = tables[path]
    lines = [f"{'###' if '.' in path else '##'} `{path}`" if path else "## The top level", ""]
    for earlier in itertools.takewhile(path.__ne__, tables):
        shared = [key for key in rows if tables[earlier].get(key) == rows[key]]
        if len(shared) > MAX_REPEATED_ROWS:
            names = ", ".join(f"`{key}`" for key in shared)
            lines += [f"The keys {names} are as in [`{earlier}`]({format_anchor(earlier)}).", ""]
            rows = {key: row for key, row in rows.items() if key not in shared}
    if rows:
        lines += ["| Key | Value | Default | Meaning |", "|---" * 4 + "|", *rows.values(), ""]
    return "\n".join(lines)


def generate_files():
    reference = ReferenceBuilder()
    reference.describe_section(schema.ScenarioSettings, "")
    sections = [
        INTRODUCTION,
        *(format_section(path, reference.tables) for path in reference.tables),
    ]
    limits = [f"| {label} | {limit:,} |" for label, limit in LIMITS.items()]
    sections.append(
        "\n".join(["## Limits", "", "| Quantity | Maximum |", "|---|---|", *limits, ""])
    )
    json_schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "alansim scenario",
        **reference.definitions.pop("ScenarioSettings"),
        "$defs": reference.definitions,
    }
    return {
        "reference/scenario.md": "\n".join(sections),
        "scenario.schema.json": json.dumps(json_schema, indent=1, ensure_ascii=False) + "\n",
    }


if __name__ == "__main__":
    for name, text in generate_files().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
