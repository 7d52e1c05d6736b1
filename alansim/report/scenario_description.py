"""Text description of a parsed scenario, printed by `validate`."""

import itertools
import math
from collections.abc import Iterator

from alansim.analysis.offered_load import OfferedLoad, RouteLoad, compute_offered_load
from alansim.analysis.overload import MAX_CHECKED_ROUTES, format_load_range
from alansim.experiments.scenario_warnings import collect_warnings
from alansim.plugins import list_plugins
from alansim.scenario.scenario import Scenario
from alansim.workload.arrivals import compute_mean_rate, compute_peak_rate

_MAX_LISTED_ITEMS = 12


def describe_scenario(scenario: Scenario, learner: str) -> Iterator[str]:
    settings, layout = scenario.settings, scenario.layout
    rate, (peak, peak_description) = compute_mean_rate(scenario), compute_peak_rate(scenario)
    yield f"{scenario.document.file} is valid."
    arrivals = settings.workload.arrivals
    qualifier = "about " * bool(settings.duration and arrivals and not arrivals.periodic)
    has_rate = math.isfinite(rate)
    rate_text = f"at a mean of {rate:,.4g}/s" if has_rate else "at one instant, so there is no rate"
    yield (
        f"Workload: {qualifier}{scenario.n_requests:,} requests in {scenario.n_epochs:,} epochs of "
        f"{settings.epoch_length:,}, {rate_text}."
    )
    if peak > rate:
        yield f"  The peak is {peak:,.4g}/s, {peak_description}."
    yield from (f"  {note}" for note in (scenario.trace.notes if scenario.trace else ()))
    yield f"Types:    {_join_names(list(scenario.types))}."
    criteria = settings.feedback.criteria
    yield from _truncate_lines(
        [
            f"Reward:   {criterion.label}, from epoch {criterion.from_epoch}."
            for criterion in criteria
        ]
    )
    schedules = (
        (event, f"epoch {event.epoch}" if event.epoch else f"{event.time:g} s")
        for event in settings.events
    )
    yield from _truncate_lines(
        [f"Event:    {event.label}, at {schedule}." for event, schedule in schedules]
    )
    yield f"Learner:  {learner}."
    yield from _truncate_lines(
        [
            f"Plugin:   {plugin}, from {plugin.source_location}."
            for plugin in list_plugins(scenario.plugins)
        ]
    )
    element_counts = {
        "node": len(layout.nodes),
        "link": len(layout.links),
        "client": len(layout.clients),
    }
    count_texts = [
        f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in element_counts.items()
    ]
    yield f"Network:  {', '.join(count_texts)}, routing {_join_names(list(scenario.routes))}."
    yield f"  Nodes: {_join_names(list(layout.nodes), 40)}."
    yield f"  EEPs: {_join_names(list(layout.eeps))}."
    listed_hardware = {
        name for proxylet in settings.proxylets.values() for name in proxylet.hardware
    }
    eep_hardware = {eep.hardware or "" for eep in layout.eeps.values()}
    if unlisted_hardware := sorted(eep_hardware - listed_hardware - {""}):
        yield f"  No type defines properties for the hardware {_join_names(unlisted_hardware)}."
    yield from (f"  {note}" for note in layout.notes)
    for route, load in itertools.islice(compute_offered_load(scenario), MAX_CHECKED_ROUTES):
        yield from _describe_paths(route, load)
        if has_rate:
            yield from _describe_loads(route, load, peak / rate if peak > rate else None)
    if len(scenario.routes) > MAX_CHECKED_ROUTES:
        yield f"These are the first {MAX_CHECKED_ROUTES} of {len(scenario.routes):,} routes."
    yield from (f"Note: {warning}" for warning in collect_warnings(scenario, detailed=True))


def _describe_paths(route: str, load: RouteLoad) -> Iterator[str]:
    yield f"Paths from client to EEP, on an idle network ({route}):"
    yield from _truncate_lines(
        [f"  {' → '.join(reversed(path.nodes))}: {path.delay * 1000:.3g} ms" for path in load.paths]
    )


def _describe_loads(route: str, load: RouteLoad, peak_factor: float | None) -> Iterator[str]:
    def format_utilisation(resource_load: OfferedLoad, capacity_name: str) -> str:
        text = f"{format_load_range(resource_load)} of {capacity_name}"
        text += (
            ": overloaded"
            if resource_load.min_utilisation >= 1
            else ": some choices overload it" * (resource_load.max_utilisation >= 1)
        )
        return text + (
            f"; {format_load_range(resource_load, peak_factor)} at the peak" if peak_factor else ""
        )

    yield f"Offered load ({route}), from the lightest type to the heaviest, before cold starts:"
    busiest = sorted(load.eeps.items(), key=lambda item: -item[1].max_utilisation)
    for name, resource_load in busiest[:_MAX_LISTED_ITEMS]:
        utilisation = format_utilisation(resource_load, "its slots")
        yield f"  EEP {name}: {resource_load.rate:,.3g} requests/s, {utilisation}"
    if len(busiest) > _MAX_LISTED_ITEMS:
        yield f"  and {len(busiest) - _MAX_LISTED_ITEMS:,} EEPs with less"
    if load.hops:
        endpoints, resource_load = max(
            load.hops.items(), key=lambda hop: (hop[1].max_utilisation, hop[1].rate)
        )
        utilisation = (
            format_utilisation(resource_load, "its rate")
            if resource_load.max_utilisation
            else "with no limit"
        )
        link, megabit_rate = " → ".join(endpoints), resource_load.rate / 1e6
        yield f"  Busiest link, {link}: up to {megabit_rate:,.3g} Mbit/s, {utilisation}"


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_LISTED_ITEMS
    return lines[:_MAX_LISTED_ITEMS] + [f"  and {omitted_count:,} more"] * (omitted_count > 0)


def _join_names(names: list[str], max_count: int = _MAX_LISTED_ITEMS) -> str:
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + f" and {omitted_count:,} more" * (omitted_count > 0)
