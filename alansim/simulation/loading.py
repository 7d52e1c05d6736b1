"""Loads a scenario, and applies all validation that needs no simulation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from alansim.errors import InputError, KeyPath
from alansim.model.rewards import check_criteria, check_user_names
from alansim.network.phase import Phase
from alansim.network.routing import RULES
from alansim.network.schedulers.registry import check_schedulers
from alansim.plugins import (
    PLUGIN_USAGE_HINT,
    REGISTERED_PLUGINS,
    ROUTING_RULE,
    PluginLike,
    list_plugins,
    load_plugins,
)
from alansim.scenario.bundled import locate_scenario
from alansim.scenario.checks import check_consistency
from alansim.scenario.document import Document
from alansim.scenario.layout import require_known_name
from alansim.scenario.scenario import Scenario
from alansim.workload.arrivals import check_span, compute_mean_rate
from alansim.workload.source import RequestSource

ScenarioLike = Scenario | str | Path | Mapping[str, Any]

_LEGACY_RULE_ROUTINGS = [["nearest"], ["least-loaded"], ["cached"], ["on-path"]]
"""These `network.routing` values name the rule even if an EEP has the same name."""


def load(
    scenario: ScenarioLike,
    set: Mapping[str, Any] | None = None,
    *,
    plugins: Sequence[PluginLike] = (),
) -> Scenario:
    """Load and validate a scenario, with the files that it references.

    Args:
        scenario: A YAML file, the name of a bundled scenario, a mapping with a file's keys, or
            a `Scenario`.
        set: Overrides by dotted key, as in `{"network.eeps.edge.slots": 2}`.
        plugins: Python files, or decorated functions, with the reward terms, routing rules and
            processes that the scenario names. The scenario stores a snapshot of them.

    Returns:
        The validated scenario.

    Raises:
        InputError: The scenario is invalid. The message names the file, the line and the key.

    Examples:
        >>> load("bandwidth", {"epochs": 2, "epoch_length": 10}).n_requests
        20
    """
    loaded_plugins = load_plugins(plugins)
    if isinstance(scenario, Scenario):
        if not (set or loaded_plugins):
            return scenario
        loaded_plugins = [*list_plugins(scenario.plugins), *loaded_plugins]
        document, base_directory = scenario.document, scenario.directory
    elif isinstance(scenario, Mapping):
        document, base_directory = Document.from_mapping(scenario), Path.cwd()
    else:
        document = Document.read(locate_scenario(scenario))
        base_directory = document.file.resolve().parent
    loaded = Scenario.read(document.with_overrides(set or {}), base_directory, loaded_plugins)
    settings = loaded.settings
    with loaded.document.locate_errors():
        check_consistency(loaded)
        check_user_names(loaded)
        check_criteria(loaded)
        check_schedulers(loaded)
        _check_routes(loaded)
        if settings.workload.arrivals:
            check_span(loaded.n_requests / compute_mean_rate(loaded))
    sampled_settings = (
        settings.events,
        settings.failures,
        settings.workload.mobility,
        settings.duration,
    )
    if any(sampled_settings) or _has_bursty_arrivals(loaded):  # Sampling detects more errors.
        RequestSource(loaded, settings.seed)
    return loaded


def _has_bursty_arrivals(scenario: Scenario) -> bool:
    arrivals = scenario.settings.workload.arrivals
    return bool(arrivals and arrivals.bursty)


def _check_routes(scenario: Scenario) -> None:
    layout, routing = scenario.layout, scenario.settings.network.routing
    keys: list[KeyPath] = [("network", "routing", index) for index in range(len(routing))]
    if len(routing) == 1:
        keys = [("network", "routing")] * len(scenario.routes)
    plugin_rules = scenario.plugins[ROUTING_RULE]
    for name, key in zip(routing, keys, strict=False):
        rules = [
            *RULES,
            *REGISTERED_PLUGINS[ROUTING_RULE],
            *plugin_rules,
            *["learner"] * (len(routing) == 1),
        ]
        require_known_name(
            name, [*rules, *layout.eeps], "routing rule or EEP", key, PLUGIN_USAGE_HINT
        )
        if name in plugin_rules and name in (*RULES, "learner"):
            raise InputError(f"plugin rule '{name}' has a built-in rule's name. Rename it.", key)
        if name in rules and name in layout.eeps and routing not in _LEGACY_RULE_ROUTINGS:
            raise InputError(f"'{name}' is both a rule and an EEP. Rename the EEP's node.", key)
        if name == "on-path" and not layout.server:
            raise InputError("'on-path' requires a server. Add `network.server`.", key)
    phase = Phase.create_initial(scenario)
    for index, name in enumerate(layout.eeps):
        key = ("network", "eeps", name)
        for server in (scenario.content_server, layout.proxylet_server):
            if phase.table.get_path_from_server(index, server) is None:
                raise InputError(f"EEP '{name}' has no route to '{server}'. Add a link.", key)
        if np.isinf(phase.table.client_delays[index]).all():
            raise InputError(
                f"no client has a route to EEP '{name}'. Add a link, or remove it.", key
            )
    is_usable = phase.default_eeps >= 0
    for route in np.flatnonzero(~is_usable.any(axis=0)).tolist():
        name = scenario.routes[route]
        hint = "Put an EEP on a client's node" if name == "local" else "Add a link"
        raise InputError(f"no client can use '{name}'. {hint}, or remove it.", keys[route])
    for index in np.flatnonzero(~is_usable.any(axis=1)).tolist():
        message = f"'{layout.clients[index]}' has no route to an EEP. Add a link or an EEP."
        raise InputError(message, ("network", "clients", index))
