"""A validated scenario, with the files that it references loaded."""

import copy
import functools
import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from alansim.clock import Clock
from alansim.errors import InputError, KeyPath, prefix_error_key
from alansim.plugins import (
    PROCESS,
    REWARD_TERM,
    ROUTING_RULE,
    SCHEDULER,
    Plugin,
    Plugins,
    resolve_plugins,
)
from alansim.readers.traces import Trace, read_trace
from alansim.scenario import bundled
from alansim.scenario.catalogue import validate_with_catalogue
from alansim.scenario.document import Document
from alansim.scenario.layout import NetworkLayout, build_layout
from alansim.schema.settings import ScenarioSettings
from alansim.schema.trace import Column
from alansim.schema.workload import RequestClass


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """A validated scenario, as `alansim.load` returns it. Pass it to `run`, `compare` or `sweep`.

    Attributes:
        settings: The scenario's values, in seconds, bytes and bit/s.
        layout: The nodes, links and EEPs.
        trace: The recorded requests, or None if the workload is synthetic.
        document: The YAML document as written.
        directory: The absolute directory that the scenario's paths are relative to.
        plugins: The plugins that the scenario names or was loaded with.

    Examples:
        >>> import alansim
        >>> alansim.load("bandwidth", {"epochs": 2, "epoch_length": 10})
        <Scenario bandwidth: 20 requests in 2 epochs>
    """

    settings: ScenarioSettings
    layout: NetworkLayout
    trace: Trace | None
    document: Document
    directory: Path
    plugins: Plugins

    @classmethod
    def read(cls, document: Document, directory: Path, plugins: Iterable[Plugin] = ()) -> Scenario:
        """Validate a document and read the files that it references. `alansim.load` calls this.

        Args:
            document: The scenario's YAML document.
            directory: The directory that the document's paths are relative to.
            plugins: Plugins to include in addition to the registered and installed ones.

        Returns:
            The validated scenario.

        Raises:
            InputError: The document or a referenced file is invalid.
        """
        with document.locate_errors():
            settings = validate_with_catalogue(document, directory)
            with prefix_error_key("network"):
                layout = build_layout(settings.network, directory, settings.version)
            settings, trace = _load_trace(settings, directory, layout)
            return cls(
                settings,
                layout,
                trace,
                document,
                directory,
                _resolve_scenario_plugins(settings, plugins),
            )

    def __repr__(self) -> str:
        return f"<Scenario {self.name}: {self.n_requests:,} requests in {self.n_epochs:,} epochs>"

    @property
    def name(self) -> str:
        """The stem of the scenario's file, or the directory's name if the file is in results."""
        file = self.document.file
        is_in_results = file.name == "scenario.yaml" and (self.directory / "epochs.csv").exists()
        return self.directory.name if is_in_results else file.stem

    @functools.cached_property
    def types(self) -> tuple[str, ...]:
        """The names of the proxylet types, in order."""
        return tuple(self.settings.proxylets)

    @functools.cached_property
    def routes(self) -> tuple[str, ...]:
        """The names of the routing rules or EEPs that a request can be routed by."""
        routing = self.settings.network.routing
        return tuple(self.layout.eeps if routing == ["learner"] else routing)

    @functools.cached_property
    def choices(self) -> tuple[str, ...]:
        """The learner's actions: the types, or `TYPE@ROUTE` if there are several routes."""
        if len(self.routes) == 1:
            return self.types
        return tuple(f"{name}@{route}" for name in self.types for route in self.routes)

    @property
    def has_uploads(self) -> bool:
        """Whether the client uploads a request's content to the EEP."""
        return self.settings.workload.content == "client"

    @property
    def content_server(self) -> str | None:
        """The node that EEPs fetch content from, if they fetch any."""
        return None if self.has_uploads else self.layout.server

    @functools.cached_property
    def n_requests(self) -> int:
        """The number of requests in a run. With a `duration` and random arrivals, it is a mean."""
        settings = self.settings
        limits = [settings.epochs * settings.epoch_length] if settings.epochs else []
        if self.trace:
            duration = settings.duration
            end = duration - Clock(duration).tolerance if duration else math.inf
            limits.append(int(self.trace.arrivals.searchsorted(end)) or 1)
        elif settings.duration and settings.workload.arrivals:
            limits.append(
                math.ceil(round(settings.duration * settings.workload.arrivals.mean, 6)) or 1
            )
        return min(limits)

    @property
    def n_epochs(self) -> int:
        """The number of epochs for `n_requests` requests. The last epoch may be partial."""
        return math.ceil(self.n_requests / self.settings.epoch_length)

    def get_epoch(self, request_id: Any) -> Any:
        """Return the 1-based epoch of a request.

        Args:
            request_id: A request id, or an array of ids.

        Returns:
            The epoch, or an array of epochs.
        """
        return request_id // self.settings.epoch_length + 1

    @functools.cached_property
    def file_hashes(self) -> dict[str, str]:
        """SHA-256 of each file that the scenario names, by its key."""
        hashes = {}
        for key, parent, name in _find_file_keys(self.document.data):
            with (self.directory / Path(parent[name]).expanduser()).open("rb") as file:
                hashes[".".join(map(str, key))] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes


def rebase_paths(
    data: dict[str, Any], old_directory: Path, new_directory: Path | None
) -> dict[str, Any]:
    """Copy `data` with its paths relative to `new_directory`, or absolute if that is None."""
    data = copy.deepcopy(data)
    for _, parent, name in _find_file_keys(data):
        path = (old_directory / Path(parent[name]).expanduser()).resolve()
        # Paths of bundled files stay absolute, so that a results directory can be moved.
        if (
            new_directory
            and new_directory.resolve().anchor == path.anchor
            and bundled.SCENARIO_DIRECTORY not in path.parents
        ):
            path = Path(os.path.relpath(path, new_directory.resolve()))
        parent[name] = path.as_posix()
    return data


def get_content_addressed_data(scenario: Scenario) -> dict[str, Any]:
    """Return the scenario's values with each file path replaced by the file's hash."""
    return replace_paths_with_hashes(scenario.document.data, scenario.file_hashes)


def replace_paths_with_hashes(data: dict[str, Any], hashes: dict[str, str]) -> dict[str, Any]:
    """Return a copy of a scenario's values, given the hash of each file by its dotted key."""
    data = copy.deepcopy(data)
    for key, parent, name in _find_file_keys(data):
        parent[name] = hashes[".".join(map(str, key))]
    return data


def _find_file_keys(data: dict[str, Any]) -> Iterator[tuple[KeyPath, dict[str, Any], str]]:
    """Yield the key of each file reference, the mapping that holds the path, and its key there."""
    network = data["network"]
    candidates: list[tuple[KeyPath, dict[str, Any]]] = [
        (("network", "topology"), network),
        (("workload", "trace"), data["workload"]),
        (("saved_learner",), data),
    ]
    for index, link in enumerate(network.get("links", ())):
        candidates.append((("network", "links", index, "bandwidth_trace"), link))
    if isinstance(data["proxylets"].get("file"), str):  # A mapping would be a type of that name.
        candidates.append((("proxylets",), data))
    for key, parent in candidates:
        value = parent.get(name := str(key[-1]))
        if isinstance(value, str):
            yield key, parent, name
        elif value and value.get("file"):
            yield key, value, "file"


def _load_trace(
    settings: ScenarioSettings, directory: Path, layout: NetworkLayout
) -> tuple[ScenarioSettings, Trace | None]:
    """Return the settings and the trace, whose class indices follow `workload.classes`.

    If `workload.classes` is empty, it is set to the trace's classes.
    """
    workload = settings.workload
    if not workload.trace:
        return settings, None
    columns = {name: field for name, field in workload.fields.items() if isinstance(field, Column)}
    try:
        trace = read_trace(workload.trace, directory, layout.clients, columns)
    except InputError as error:
        key = ("workload", *["trace"] * (error.key[:1] != ("fields",)), *error.key)
        raise InputError(error.message, key, error.file, error.line) from None
    if trace.classes is None:
        return settings, trace
    classes = workload.classes or dict.fromkeys(trace.class_names, RequestClass())
    for name in trace.class_names:
        if name not in classes:
            message = f"the trace also has the class '{name}'. Add it here, as `{name}: {{}}`."
            raise InputError(message, ("workload", "classes"))
    class_indices = np.array([list(classes).index(name) for name in trace.class_names])
    workload = workload.model_copy(update={"classes": classes})
    trace = replace(trace, classes=class_indices[trace.classes])
    return settings.model_copy(update={"workload": workload}), trace


def _resolve_scenario_plugins(
    settings: ScenarioSettings, explicit_plugins: Iterable[Plugin]
) -> Plugins:
    names_by_kind = {
        REWARD_TERM: [
            name for criterion in settings.feedback.criteria for name in criterion.weights
        ],
        ROUTING_RULE: settings.network.routing,
        PROCESS: settings.processes,
        SCHEDULER: [eep.scheduler for eep in settings.network.eeps.values()],
    }
    return resolve_plugins(names_by_kind, explicit_plugins)
