"""Warnings about the EEPs and links whose offered load exceeds their capacity."""

import itertools
import math
from collections.abc import Iterator

from alansim.analysis.offered_load import OfferedLoad, compute_offered_load
from alansim.scenario.scenario import Scenario
from alansim.workload.arrivals import compute_mean_rate, compute_peak_rate

MAX_CHECKED_ROUTES = 12


def list_overload_warnings(scenario: Scenario, detailed: bool) -> list[str]:
    """Return a warning for each route's most loaded EEP and link, if they are overloaded.

    Unless `detailed` is true, warnings about several routes are merged into one.
    """
    warnings = list(_generate_route_warnings(scenario))
    routes = list(dict.fromkeys(route for route, _ in warnings))
    if detailed or len(routes) < 2:
        return [message for _, message in warnings]
    names = f"{', '.join(routes[:-1])} or {routes[-1]}"
    if len(routes) == len(scenario.routes):
        names = f"any one of the {len(routes)} routes"
    truncation_note = f" Only {MAX_CHECKED_ROUTES} routes were checked." * (
        len(scenario.routes) > MAX_CHECKED_ROUTES
    )
    return [
        f"Sending all requests by {names} can overload an EEP or a link.{truncation_note} "
        "`alansim validate` gives each route's load."
    ]


def _generate_route_warnings(scenario: Scenario) -> Iterator[tuple[str, str]]:
    rate, (peak, peak_description) = compute_mean_rate(scenario), compute_peak_rate(scenario)
    if math.isinf(rate):
        return
    for route, route_load in itertools.islice(compute_offered_load(scenario), MAX_CHECKED_ROUTES):
        eeps = {f"EEP {name}": load for name, load in route_load.eeps.items()}
        links = {
            f"the link {source} → {target}": load
            for (source, target), load in route_load.hops.items()
        }
        for loads in filter(None, (eeps, links)):
            name, load = max(
                loads.items(),
                key=lambda item: (item[1].min_utilisation >= 1, item[1].max_utilisation),
            )
            factor = 1 if load.max_utilisation >= 1 else peak / rate
            if load.max_utilisation * factor < 1:
                continue
            is_always_overloaded = load.min_utilisation * factor >= 1
            cause = "Every choice leaves" if is_always_overloaded else "Some choices leave"
            if len(scenario.routes) > 1:
                verb = "leaves" if is_always_overloaded else "can leave"
                cause = f"Sending all requests by {route} {verb}"
            load_text = f"offered {format_load_range(load, factor)} of its capacity"
            suffix = (
                f" {peak_description}: it is then {load_text}."
                if factor > 1
                else f": it is {load_text}."
            )
            yield route, f"{cause} {name} overloaded{suffix}"


def format_load_range(load: OfferedLoad, factor: float = 1) -> str:
    """Format the range of `load` at `factor` times the mean arrival rate, as `12% to 103%`."""
    if not math.isfinite(load.max_utilisation):
        return "all at once"
    percentages = (100 * factor * share for share in (load.min_utilisation, load.max_utilisation))
    return " to ".join(
        dict.fromkeys(
            f"{percentage:,.0f}%" if percentage >= 10 else f"{percentage:.2g}%"
            for percentage in percentages
        )
    )
