"""Validation that spans several sections of a scenario."""

import math
from collections.abc import Collection

from alansim.errors import InputError, KeyPath
from alansim.plugins import PLUGIN_USAGE_HINT, PROCESS, REGISTERED_PLUGINS
from alansim.readers.headings import normalize_name
from alansim.scenario.layout import require_known_name
from alansim.scenario.scenario import Scenario
from alansim.schema import events
from alansim.schema.conditions import Component, format_component
from alansim.schema.workload import MAX_PATTERNS

MAX_CHOICES = 2000
"""The limit on types × routes, and on types plus their hardware variants."""
MAX_REQUESTS = 100_000_000
MAX_EPOCHS = 2_000_000
MAX_CELLS = 50_000_000
"""The limit on choices × epochs, and on choices × `epoch_length`."""


def check_consistency(scenario: Scenario) -> None:
    """Raise InputError if `scenario` exceeds a size limit or refers to an undefined name."""
    _check_choices(scenario)
    _check_hardware(scenario)
    _check_length(scenario)
    _check_workload(scenario)
    _check_mobility(scenario)
    _check_events(scenario)
    for i, name in enumerate(scenario.settings.processes):
        known_names = REGISTERED_PLUGINS[PROCESS] | scenario.plugins[PROCESS]
        require_known_name(name, known_names, PROCESS, ("processes", i), PLUGIN_USAGE_HINT)


def _check_choices(scenario: Scenario) -> None:
    types, route_count = scenario.settings.proxylets, len(scenario.routes)
    if len(types) * route_count > MAX_CHOICES:
        raise InputError(
            f"{len(types):,} types × {route_count:,} routes exceed the limit of {MAX_CHOICES:,} "
            "choices. Use fewer, or use routing rules.",
            ("network", "routing"),
        )
    used_hardware = {eep.hardware for eep in scenario.layout.eeps.values()}
    variant_count = sum(
        1 + len(used_hardware.intersection(proxylet.hardware)) for proxylet in types.values()
    )
    if variant_count > MAX_CHOICES:
        message = (
            f"types and their hardware variants must number <= {MAX_CHOICES:,}, got "
            f"{variant_count:,}."
        )
        raise InputError(message, ("proxylets",))
    if len(set(scenario.routes)) < route_count or len(set(scenario.choices)) < len(
        scenario.choices
    ):
        raise InputError(
            f"choice names must be unique, got routes {list(scenario.routes)}. List each route "
            "once.",
            ("network", "routing"),
        )


def _check_hardware(scenario: Scenario) -> None:
    """Reject an EEP's `hardware` that differs from a type's only in case or punctuation."""
    declared_hardware = {
        name for proxylet in scenario.settings.proxylets.values() for name in proxylet.hardware
    }
    name_by_normalized = {normalize_name(name): name for name in sorted(declared_hardware)}
    for name, eep in scenario.settings.network.eeps.items():
        if eep.hardware not in declared_hardware and (
            expected := name_by_normalized.get(normalize_name(eep.hardware or ""))
        ):
            key = ("network", "eeps", *[name] * (name in scenario.layout.eeps), "hardware")
            raise InputError(f"got '{eep.hardware}', but the types spell this '{expected}'.", key)


def _check_workload(scenario: Scenario) -> None:
    settings, workload = scenario.settings, scenario.settings.workload
    for name, request_class in workload.classes.items():
        for i, proxylet in enumerate(request_class.proxylets or ()):
            key = ("workload", "classes", name, "proxylets", i)
            require_known_name(proxylet, settings.proxylets, "proxylet type", key)
    for i, name in enumerate(encoded_fields := settings.encoding.fields):
        require_known_name(name, workload.fields, "user-defined field", ("encoding", "fields", i))
        if name in encoded_fields[:i]:
            raise InputError(f"'{name}' is listed twice.", ("encoding", "fields", i))
    if scenario.trace and scenario.trace.classes is not None:
        message = "this key conflicts with `workload.trace.columns.class`. Remove one of them."
        if workload.patterns:
            raise InputError(message, ("workload", "patterns"))
        for i, event in enumerate(settings.events):
            if isinstance(event, events.Mix):
                raise InputError(message, ("events", i, "mix"))


def _check_length(scenario: Scenario) -> None:
    settings = scenario.settings
    if not (settings.epochs or settings.duration or scenario.trace):
        raise InputError(
            "`epochs` or `duration` is required without a trace, as in `epochs: 100`.", ("epochs",)
        )
    if settings.epochs and settings.duration:
        raise InputError(
            f"set only one of `epochs` and `duration`, got {settings.epochs} and "
            f"{settings.duration:g} s.",
            ("duration",),
        )
    if settings.decide_every > settings.epoch_length:
        message = (
            f"must be <= `epoch_length` ({settings.epoch_length}), got {settings.decide_every}."
        )
        raise InputError(message, ("decide_every",))
    max_rows = MAX_CELLS // len(scenario.choices)
    length_key = "duration" if settings.duration else "epochs"
    for count, limit, description, key in (
        (scenario.n_requests, MAX_REQUESTS, "requests", length_key),
        (scenario.n_epochs, min(max_rows, MAX_EPOCHS), "epochs", length_key),
        (settings.epoch_length, max_rows, "requests in an epoch", "epoch_length"),
    ):
        if count > limit:
            message = f"the limit is {limit:,} {description}, got {count:,}. Reduce `{key}`."
            raise InputError(message, (key,))


def _check_mobility(scenario: Scenario) -> None:
    if mobility := scenario.settings.workload.mobility:
        key = ("workload", "mobility")
        if scenario.trace and scenario.trace.clients is not None:
            raise InputError(
                "`mobility` conflicts with the trace's client column. Remove one.", key
            )
        for i, name in enumerate(mobility.path or ()):
            require_known_name(name, scenario.layout.clients, "client", (*key, "path", i))


def _check_events(scenario: Scenario) -> None:
    workload = scenario.settings.workload
    pattern_count = workload.patterns or 0
    for i, event in enumerate(scenario.settings.events):
        key = ("events", i, event.kind)
        for component in event.get_references():
            _require_component(scenario, component, key)
        if isinstance(event, events.Surge) and scenario.trace:
            raise InputError(
                "`surge` does not apply to a trace. Use `workload.trace.time_scale`.", key
            )
        if isinstance(event, events.NewPatterns):
            if not workload.patterns:
                raise InputError("`new_patterns` requires `workload.patterns`.", key)
            if (pattern_count := pattern_count + event.new_patterns) > MAX_PATTERNS:
                raise InputError(
                    f"the limit is {MAX_PATTERNS:,} patterns, got {pattern_count:,}.", key
                )
        if isinstance(event, events.LinkRate):
            if event.component in scenario.layout.rate_traces:
                raise InputError(
                    f"`link_rate` conflicts with the `bandwidth_trace` of "
                    f"{format_component(event.component)}.",
                    key,
                )
            if math.isinf(scenario.layout.links[event.component].bandwidth):
                raise InputError(
                    f"`link_rate` requires {format_component(event.component)} to have a "
                    "`bandwidth`.",
                    key,
                )
    for i, failure in enumerate(scenario.settings.failures):
        [component] = failure.components
        _require_component(scenario, component, ("failures", i, component[0]))


def _require_component(scenario: Scenario, component: Component, key: KeyPath) -> None:
    layout = scenario.layout
    kind, *names = component
    names_by_kind: dict[str, tuple[str, Collection[str]]] = {
        "link": ("node", layout.nodes),
        "node": ("node", layout.nodes),
        "eep": ("EEP", layout.eeps),
        "proxylet": ("proxylet type", scenario.settings.proxylets),
        "class": ("class", scenario.settings.workload.classes),
    }
    description, known_names = names_by_kind[kind]
    for name in names:
        require_known_name(name, known_names, description, key)
    if kind == "link" and component not in layout.links:
        neighbours = sorted(
            {end for link in layout.links if names[0] in link[1:] for end in link[1:]}
        )
        neighbour_names = ", ".join(end for end in neighbours if end != names[0])
        raise InputError(
            f"there is no {format_component(component)}. "
            f"{names[0]} is joined to {neighbour_names}.",
            key,
        )
