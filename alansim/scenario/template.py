"""Generates a runnable scenario's YAML from a trace, a topology or both."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from alansim.errors import InputError
from alansim.readers.topology import Topology, TopologySpec, find_central_nodes, read_topology
from alansim.readers.traces import RateTraceSpec, Trace, TraceSpec, read_rate_trace, read_trace
from alansim.readers.traces.labels import MAX_CLASSES
from alansim.readers.traces.rows import SUPPORTED_FORMATS_HINT, InputTable
from alansim.readers.traces.schema_inference import SchemaInference
from alansim.scenario.document import dump_yaml
from alansim.scenario.validation import validate_section
from alansim.schema.trace import TableSpec

_BLOCK_KEYS = (
    "network workload topology links eeps trace bandwidth_trace requests columns classes proxylets"
)
"""The keys whose values are written in block style."""
_SCENARIO_TEMPLATE = """\
# Lines marked ASSUMED are inferred from your files: check them. `alansim validate` prints how
# this scenario is parsed, and `alansim run` runs it.
seed: 1
{length}
{network}{proxylets}{workload}feedback:
  criteria:
    - {{from_epoch: 1, weights: {weights}}}  # other terms: fit, price, ...
learner: snap-drift  # `alansim learners` lists the others
"""
_EXAMPLE_TYPES = """\
proxylets:  # examples: replace these with your services
  compress-hard: {{bandwidth: 300 kbit/s, execution_time: {0}, code_size: 100 kB, output_ratio: 0.25}}
  compress-light: {{bandwidth: 900 kbit/s, execution_time: {1}, code_size: 50 kB, output_ratio: 0.5}}
  relay: {{bandwidth: 1.5 Mbit/s, execution_time: {2}, code_size: 20 kB}}
"""  # noqa: E501
_MIN_SLOT_TIME = 0.1
"""In seconds. A request holds a slot while its content is fetched, even if its `work` is 0."""
_BYTES_PER_SECOND = 150_000
"""The approximate throughput of each example service, before compression."""


class ScenarioTemplate:
    """A scenario to save in `output_directory`: its commented `text`, and summary `notes`.

    `topology` is a file or a topohub name. `options` gives `COLUMN[:UNIT]` for trace keys such as
    `time`, and `ATTRIBUTE[:UNIT]` for `link_delay`, `link_bandwidth` and `link_loss`. `keys` holds
    other trace keys. An ambiguous input raises an InputError that lists the options to set.
    """

    def __init__(
        self,
        output_directory: Path,
        trace: Path | None = None,
        topology: Path | str | None = None,
        options: Mapping[str, str] | None = None,
        keys: Mapping[str, Any] | None = None,
    ) -> None:
        self._output_directory, self._options = output_directory, dict(options or {})
        self._comments = {"requests": "examples"}
        self.notes: list[str] = []
        self._topology: Topology | None = None
        self._functions: tuple[str, ...] = ()
        self._network = self._read_network(topology) if topology else self._make_example_network()
        self._workload: dict[str, Any] = {"arrivals": {"poisson": "4/s"}}
        request_trace = self._read_trace(trace, dict(keys or {})) if trace else None
        if not topology:
            access_link = {"delay": "2 ms", "bandwidth": "1 Gbit/s"}
            linked_nodes = {end for link in self._network["links"] for end in link["ends"]}
            unlinked_clients = [
                name for name in self._network["clients"] if name not in linked_nodes
            ]
            self._network["links"] += [
                {"ends": [name, "edge"], **access_link} for name in unlinked_clients
            ]
        self.text = self._render_yaml(request_trace)
        lines = (line.strip().partition("  # ASSUMED: ") for line in self.text.splitlines())
        self.notes += [f"Assumed `{keys}`: {reason}" for keys, _, reason in lines if reason]

    def _render_yaml(self, trace: Trace | None) -> str:
        length_yaml, rate, fields = "epochs: 100\nepoch_length: 50", 4.0, {}
        if trace:
            request_count, fields = len(trace.arrivals), trace.fields
            rate = request_count / max(trace.arrivals[-1], 1.0)
            epoch_length = max(min(50, request_count // 40), request_count // 2000, 1)
            length_yaml = (
                f"epoch_length: {epoch_length}  # {math.ceil(request_count / epoch_length):,} "
                "epochs, until the trace ends"
            )
        # An execution time of 1 s replays the durations that `work` gives.
        execution_times = [
            "1 s" if "work" in fields else f"{{exponential: {mean_ms} ms}}"
            for mean_ms in (250, 80, 10)
        ]
        work = fields.get("work", np.full(1, 0.3))
        slot_time = max(work.mean(), _MIN_SLOT_TIME)
        slots = max(4, math.ceil(2 * rate * slot_time))  # One EEP has capacity for twice the load.
        for eep in self._network["eeps"].values():
            eep.update(slots=slots, queue=8 * slots)
        # The minimum time to live fits a request at the 90th percentile.
        transfer_time = np.quantile(fields.get("size", 0), 0.9) / _BYTES_PER_SECOND
        min_time_to_live = max(1, math.ceil(max(transfer_time, np.quantile(work, 0.9))))
        examples = {
            "size": {"lognormal": {"median": "15 kB", "sigma": 0.8}},
            "time_to_live": {"uniform": [f"{min_time_to_live} s", f"{4 * min_time_to_live} s"]},
        }
        if missing_fields := {
            name: value for name, value in examples.items() if name not in fields
        }:
            self._workload["requests"] = missing_fields
            if trace:
                self.notes.append(
                    f"The trace gives no {' or '.join(missing_fields)}: example values are used."
                )
        proxylets = (
            self._add_functions(fields)
            if self._functions
            else _EXAMPLE_TYPES.format(*execution_times)
        )
        weights = {"latency": 1} if self._functions else {"latency": 1, "bandwidth": 1}
        network = _format_block("network", self._network, self._comments)
        workload = _format_block("workload", self._workload, self._comments)
        return _SCENARIO_TEMPLATE.format(
            length=length_yaml,
            weights=_format_flow(weights),
            network=network,
            proxylets=proxylets,
            workload=workload,
        )

    def _add_functions(self, fields: Mapping[str, Any]) -> str:
        """Add one type per function, so that none shares instances. Return the types' YAML."""
        for eep in self._network["eeps"].values():  # An idle instance occupies a slot.
            eep.update(slots=eep["slots"] + len(self._functions), keep_alive="10 min")
        self._workload["classes"] = {name: {"proxylets": [name]} for name in self._functions}
        execution_time = "1 s" if "work" in fields else {"exponential": "250 ms"}
        types = {
            name: {"execution_time": execution_time, "start_up": "500 ms"}
            for name in self._functions
        }
        comment = "ASSUMED: a type for each function; `start_up` and `keep_alive` are examples"
        return _format_block("proxylets", types, {"proxylets": comment})

    def _make_relative_path(self, path: Path) -> str:
        path, directory = path.resolve(), self._output_directory.resolve()
        relative_path = Path(
            os.path.relpath(path, directory) if path.anchor == directory.anchor else path
        )
        return "./" * str(relative_path).startswith("~") + relative_path.as_posix()

    def _make_example_network(self) -> dict[str, Any]:
        self._comments["links"] = "an example: `topology: FILE` reads a real network"
        link = {"ends": ["edge", "origin"], "delay": "20 ms", "bandwidth": "1 Gbit/s"}
        placement = {"clients": ["east", "west"], "eeps": {"edge": {}}}
        return {"links": [link], **placement, "server": "origin", "proxylet_server": "origin"}

    def _read_network(self, source: Path | str) -> dict[str, Any]:
        path = Path(source)
        is_file = path.is_file() or path.suffix[1:].isalpha()
        keys: dict[str, Any] = {"file": str(path)} if is_file else {"topohub": path.as_posix()}
        for quantity in "delay", "bandwidth", "loss":
            if option := self._options.pop(f"link_{quantity}", None):
                attribute_config = dict(
                    zip(("attribute", "unit"), option.split(":", 1), strict=False)
                )
                keys.setdefault("attributes", {})[quantity] = attribute_config
        defaults = {"delay": "5 ms", "bandwidth": "1 Gbit/s"}
        spec = validate_section(TopologySpec, keys | {"defaults": defaults})
        topology = self._topology = read_topology(spec, Path(), require_units=True)
        if applied_defaults := {
            key: value for key, value in defaults.items() if key in topology.applied_defaults
        }:
            keys["defaults"] = applied_defaults
            self._comments["defaults"] = "ASSUMED: for links that give none"
        if is_file:
            keys["file"] = self._make_relative_path(path)
        self.notes += topology.notes
        ranked = find_central_nodes(topology.nodes, topology.links, len(topology.largest_component))
        ranked = [name for name in ranked if name not in topology.junctions] or ranked
        eeps = ranked[: 2 if len(ranked) > 5 else 1]
        other_nodes = ranked[len(eeps) :] or eeps
        self._comments |= {"clients": "the least central nodes", "eeps": "the most central nodes"}
        placement = {
            "clients": (other_nodes[1:] or other_nodes)[-5:],
            "eeps": {name: {} for name in eeps},
        }
        return {
            "topology": keys,
            **placement,
            "server": other_nodes[0],
            "proxylet_server": other_nodes[0],
        }

    def _read_trace(self, path: Path, keys: dict[str, Any]) -> Trace | None:
        for key in keys.keys() & {
            "file",
            "time",
            "end",
            "gap",
            "duration",
            "count",
            "deadline",
            "columns",
        }:
            raise InputError(
                f"--key cannot set `{key}`. Use its dedicated option; see `alansim init --help`."
            )
        keys, trace = {"file": str(path), **keys}, None
        table_keys = {key: value for key, value in keys.items() if key in TableSpec.model_fields}
        try:
            validate_section(TraceSpec, {"file": str(path), "counts_from": keys.get("counts_from")})
            inference = SchemaInference(
                validate_section(TableSpec, table_keys), self._options, keys
            )
            if inference.is_rate:
                self._add_link(keys)
            else:
                trace = self._add_requests(keys, inference)
        except InputError as error:
            hint = " With init, give a key as --key KEY=VALUE." * ("`" in error.message)
            if "`where" in error.message:
                hint = " With init, give --where COLUMN=TEXT, or 'COLUMN!=' to skip empty cells."
            if error.key[:1] == ("columns",):
                hint = hint * ("`where" in error.message)
                hint += f" To omit the column, give --{str(error.key[1]).replace('_', '-')} none."
            elif error.key == ("file",) and 0 < (error.line or 0) < 20:
                hint += f" {SUPPORTED_FORMATS_HINT}"
            raise InputError(error.message + hint, error.key, path, error.line) from None
        self._comments |= {
            key: f"ASSUMED: {'; '.join(reasons)}"
            for key, reasons in inference.assumptions.items()
            if reasons
        }
        keys["file"] = self._make_relative_path(path)
        return trace

    def _add_link(self, keys: dict[str, Any]) -> None:
        """Add one client, connected by a link that replays the bandwidth trace in `keys`."""
        self.notes += read_rate_trace(validate_section(RateTraceSpec, keys), Path())[1]
        network, client = self._network, "mobile"
        gateway = network["clients"][-1] if self._topology else "edge"
        while self._topology and client in self._topology.nodes:
            client += "-client"
        link = {"ends": [client, gateway], "delay": "20 ms", "bandwidth_trace": keys}
        network |= {"links": [*network.get("links", []), link], "clients": [client]}
        self._comments["clients"] = "behind the measured link"

    def _add_requests(self, keys: dict[str, Any], inference: SchemaInference) -> Trace:
        columns = keys.get("columns", {})
        names = _read_labels(inference.table, columns["client"]) if "client" in columns else set()
        if self._topology:
            are_node_names = names <= self._topology.largest_component
        else:
            are_node_names = len(names) <= 12 and all(
                re.fullmatch(r"[^\W\d][\w -]{0,30}", name) for name in names
            )
        if names and are_node_names:
            self._network["clients"] = sorted(names)
            self._comments["clients"] = "those that the trace names"
        elif "client" in columns:
            columns["client"] = {"column": columns["client"], "spread": True}
            self._comments["client"] = (
                "ASSUMED: these are not nodes, so each is given to one client"
            )
        if column := columns.get("class"):
            headings = [column["group"], column["column"]] if isinstance(column, dict) else [column]
            if not _read_labels(inference.table, *headings):
                del columns["class"]
                self.notes.append(f"{headings[-1]} has too many values to be the class.")
        # `count_type` is invalid until the count column is chosen.
        spec = validate_section(TraceSpec, keys if "count" in keys else keys | {"count_type": None})
        trace = read_trace(spec, Path(), self._network["clients"])
        if inference.select_count_column(trace.arrivals) or spec.count_type != keys.get(
            "count_type"
        ):
            trace = read_trace(validate_section(TraceSpec, keys), Path(), self._network["clients"])
        inference.check_trace(trace, spec.time_scale)
        if inference.has_functions and len(trace.class_names) > 1:
            self._functions = trace.class_names
        if {"count", "counts_from"} & {*keys} and "size" in columns:
            inference.assumptions["size"].append(
                "of each request, and not the total of its interval"
            )
        if trace.time_resolution and trace.tied_fraction > 0.5:
            keys["spread_ties"] = trace.time_resolution
            self._comments["spread_ties"] = (
                "ASSUMED: requests share times since the clock is coarse"
            )
        self._workload = {"trace": keys}
        self.notes += trace.notes
        return trace


def _read_labels(table: InputTable, *headings: Any) -> set[str]:
    """Return the columns' distinct labels, or an empty set if there are over `MAX_CLASSES`."""
    return table.read_labels(
        [table.find_column_index(heading, ()) for heading in headings], MAX_CLASSES
    )


def _format_block(key: str, value: Any, comments: dict[str, str], indent: str = "") -> str:
    """Format `key` and `value` as YAML with `comments` by key, which PyYAML cannot emit."""
    prefix = f"{indent}{_format_flow(key)}:"
    suffix = f"  # {' '.join(comments[key].split())}\n" if key in comments else "\n"
    if key not in _BLOCK_KEYS.split() or not value:
        return f"{prefix} {_format_flow(value)}{suffix}"
    if isinstance(value, dict):
        indent += "  "
        if key in ("eeps", "classes", "proxylets"):  # Their keys are user-defined.
            return (
                prefix
                + suffix
                + "".join(
                    f"{indent}{_format_flow(child_key)}: {_format_flow(child)}\n"
                    for child_key, child in value.items()
                )
            )
        return (
            prefix
            + suffix
            + "".join(
                _format_block(child_key, child, comments, indent)
                for child_key, child in value.items()
            )
        )
    for link in value:
        lines = "".join(
            _format_block(child_key, child, comments, indent + "    ")
            for child_key, child in link.items()
        ).strip()
        suffix += f"{indent}  - {lines if 'bandwidth_trace' in link else _format_flow(link)}\n"
    return prefix + suffix


def _format_flow(value: Any) -> str:
    return dump_yaml([value], flow=True, width=10**6).strip()[1:-1]
