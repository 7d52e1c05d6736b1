"""Charts of network state: EEP queues, links, the topology map and the request breakdown."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy import networkx as nx

from alansim.report.chart import (
    GREY,
    LIGHT_GREY,
    MAX_LINES,
    Chart,
    HeatMap,
    Panel,
    Series,
    Style,
    get_palette_style,
)
from alansim.report.view import ResultsView, join_sentences

_MAX_GROUPS = 30
_MAX_BARS = 40
_MAX_LINKS = 1500
_UTILISATION_BANDS = {
    "under 1%": (0.01, "#9ECAE1"),
    "1 to 10%": (0.1, "#3182BD"),
    "10 to 50%": (0.5, "#E6B800"),
    "50 to 90%": (0.9, "#D55E00"),
    "over 90%": (math.inf, "#67000D"),
}

RatioSpec = tuple[pd.Series, pd.Series, Callable[..., Any] | None]
"""Per-sample numerators and denominators, and the reduction over EEPs or links (None pools)."""


def build_queues_chart(view: ResultsView) -> Chart:
    if (eeps := view.results.eeps).empty:
        return Chart("Queues at the EEPs", "", [])
    seconds = eeps["duration_s"]
    ratios: dict[str, RatioSpec] = {
        "Requests waiting": (eeps["queue_length"] * seconds, seconds, np.sum),
        "Slots in use (share)": (eeps["utilisation"] * seconds, seconds, np.mean),
    }
    has_instances = "instances" in eeps and eeps["instances"].any()
    if (rates := eeps["cache_hit_rate"]).notna().any():
        if "cache_hits" in eeps:
            hits = eeps["cache_hits"]
            # With instances, a request whose code is cached can still have a cold start.
            label = "Warm starts (share)" if has_instances else "Cache hit rate"
            ratios[label] = hits, hits + eeps["cold_starts"], None
        else:  # Older results store only each epoch's hit rate.
            ratios["Cache hit rate\n(approximate)"] = rates, rates.notna(), None
        ratios["Cold starts an epoch"] = eeps["cold_starts"], eeps["epochs"], np.sum
    if has_instances:
        ratios["Instances"] = eeps["instances"] * seconds, seconds, np.sum
    if "energy_j" in eeps and eeps["energy_j"].any():
        ratios["Power (W)"] = eeps["energy_j"], seconds, np.sum
    aggregation_note = (
        "Slots in use is the mean over the EEPs, and counts and power are their totals."
    )
    return _build_time_series_chart(
        view, eeps.assign(resource=eeps["eep"]), ratios, "Queues at the EEPs", aggregation_note
    )


def build_links_chart(view: ResultsView) -> Chart:
    if (rows := view.results.links).empty:
        return Chart("Links", "", [])
    seconds = rows["duration_s"]
    ratios: dict[str, RatioSpec] = {
        "Mbit/s": (rows["bytes"] * 8e-6, seconds, np.max),
        "Busy (share of time)": (rows["utilisation"] * seconds, seconds, np.max),
    }
    rows = rows.assign(resource=rows["from"] + " → " + rows["to"])
    return _build_time_series_chart(
        view, rows, ratios, "Links", "Each point is of the link that is busiest then."
    )


def build_breakdown_chart(view: ResultsView) -> Chart:
    """Build bars by request group and learner, or a heat map if there are too many bars."""
    table, notes = view.results.breakdown, []
    panels: list[Panel | HeatMap] = []
    for dimension, rows in table.groupby("by", sort=False) if len(table) else ():
        sizes = rows.groupby("group", sort=False)["requests"].sum()
        groups = list(sizes.index[sizes.rank(method="first", ascending=False) <= _MAX_GROUPS])
        notes += [f"The {len(groups)} commonest of {len(sizes)} are shown."] * (
            len(sizes) > len(groups)
        )
        names, x_label = list(rows["learner"].unique()), dimension.replace("_", " ").capitalize()
        labels = [view.get_label(name) for name in names]
        for column, heading, scale in (
            ("latency_mean_s", "Mean latency (ms)", 1000),
            ("drop_rate", "Not completed (%)", 100),
        ):
            cells = rows.pivot(index="learner", columns="group", values=column)
            values = cells.reindex(index=names, columns=groups).to_numpy() * scale
            if values.size > _MAX_BARS or len(names) > MAX_LINES:
                texts = [
                    [f"{value:.1f}" if np.isfinite(value) else "" for value in row]
                    for row in values
                ]
                limits = 0, np.nanmax(values, initial=0) or 1
                axis_fields = groups, labels[::-1], x_label, "", ""  # Row 0 is at the bottom.
                panels.append(
                    HeatMap(
                        values[::-1],
                        texts[::-1],
                        *axis_fields,
                        heading,
                        limits,
                        1 + 0.14 * len(names),
                    )
                )
                continue
            series = [
                Series(label, np.arange(len(groups)), learner_values, view.get_style(name), "bar")
                for name, label, learner_values in zip(names, labels, values, strict=True)
            ]
            panels.append(Panel(series, x_label, heading, ticks=dict(enumerate(groups)), height=2))
    text = f"Latency and failures by kind of request{_describe_run(view)}."
    is_wide = any(
        len(panel.columns if isinstance(panel, HeatMap) else panel.ticks or ()) > 6
        for panel in panels
    )
    caption = join_sentences(text, *notes, view.describe_legend())
    return Chart("Service by kind of request", caption, panels, 1 if is_wide else 2)


def build_map_chart(view: ResultsView) -> Chart:
    results = view.results
    if results.eeps.empty or not results.store.has_file("links.csv"):
        return Chart("Network", "", [])
    network = results.read_mapping("network.json", ["nodes", "links", "clients", "eeps", "servers"])
    link_utilisation = _compute_mean_utilisation(results.links, ["from", "to"])
    edges = [tuple(link) for link in network["links"]]
    caption = f"The share of time that each link and EEP was busy{_describe_run(view)}."
    if len(edges) > _MAX_LINKS:
        peak_utilisation = link_utilisation.groupby(level=[1, 2]).max().to_dict()
        edges.sort(
            key=lambda link: (
                -max(peak_utilisation.get(link, -1), peak_utilisation.get(link[::-1], -1))
            )
        )
        edges = edges[:_MAX_LINKS]
        caption += f" Only the {_MAX_LINKS:,} busiest links are drawn."
    positions = _compute_node_positions(network, edges)
    eep_utilisation = _compute_mean_utilisation(results.eeps, ["eep"])
    names = list(results.eeps["learner"].unique())[: 9 if len(positions) <= 100 else 1]
    series_by_learner = {
        name: _build_map_series(
            network,
            edges,
            positions,
            _get_learner_utilisation(link_utilisation, name),
            _get_learner_utilisation(eep_utilisation, name),
        )
        for name in names
    }
    used_labels = {
        layer.label for series in series_by_learner.values() for layer in series if len(layer.x)
    }
    panels = [
        Panel(
            [layer for layer in series if layer.label in used_labels],
            title=view.get_label(name),
            is_map=True,
            height=(3.8 if len(names) == 1 else 2.4) if len(positions) > 4 else 1.7,
        )
        for name, series in series_by_learner.items()
    ]
    if len(names) < len(view.learners):
        caption += f" Only the first {len(names)} of the learners are drawn."
    return Chart(
        "Network", join_sentences(caption, view.describe_legend()), panels, min(len(panels), 2)
    )


def _describe_run(view: ResultsView) -> str:
    if (results := view.results).kind == "run":
        return ""
    variant_text = "".join(
        f", with {view.get_display_name(key)} = {values[0]}"
        for key, values in results.varied.items()
    )
    return f", on seed {results.provenance['seeds'][0]}{variant_text}"


def _build_time_series_chart(
    view: ResultsView,
    rows: pd.DataFrame,
    ratios: Mapping[str, RatioSpec],
    title: str,
    aggregation_note: str,
) -> Chart:
    """Build one line per learner, or for a single learner, one per busiest EEP or link."""
    caption, results = f"{title}{_describe_run(view)}.", view.results
    if results.kind != "run":
        first_variant = {key: values[0] for key, values in results.varied.items()}
        view = view.select_variant(first_variant | {"seed": results.provenance["seeds"][0]})
    if rows["learner"].nunique() > 1:
        groups = rows.groupby("learner", sort=False).indices
        lines = [
            (partial(view.build_series, name), row_indices) for name, row_indices in groups.items()
        ]
        caption += f" {aggregation_note}"
    else:
        loads = rows.groupby("resource")[
            [column for column in ("utilisation", "bytes") if column in rows]
        ].mean()
        busiest_names = loads.sort_values(list(loads), ascending=False).index[:MAX_LINES]
        groups = rows.groupby("resource").indices
        lines = [
            (partial(Series, name, style=get_palette_style(i)), groups[name])
            for i, name in enumerate(busiest_names)
        ]
        caption += f" The {len(busiest_names)} busiest of {len(loads)}." * (
            len(loads) > len(busiest_names)
        )
    sample_indices, end_epochs = pd.factorize(rows["epoch"], sort=True)
    windows = view.make_windows(end_epochs.to_numpy())
    resource_indices = pd.factorize(rows["resource"])[0]

    def reshape_by_resource(values: pd.Series, row_indices: np.ndarray) -> np.ndarray:
        grid_rows = np.unique(resource_indices[row_indices], return_inverse=True)[1]
        grid = np.zeros((grid_rows.max() + 1, len(end_epochs)))
        grid[grid_rows, sample_indices[row_indices]] = values.to_numpy()[row_indices]
        return grid

    panels = []
    for y_label, (numerators, denominators, reduce) in ratios.items():
        series = []
        for make_series, row_indices in lines:
            numerator_grid = reshape_by_resource(numerators, row_indices)
            denominator_grid = reshape_by_resource(denominators, row_indices)
            if reduce:
                y = reduce(windows.compute_ratio(numerator_grid, denominator_grid), axis=0)
            else:
                y = windows.compute_ratio(
                    np.nansum(numerator_grid, axis=0), denominator_grid.sum(axis=0)
                )
            series.append(make_series(windows.x, y))
        panels.append(Panel(series, windows.label, y_label, marks=view.marks, height=1.5))
    return Chart(
        title, join_sentences(caption, view.describe_marks(), view.describe_legend()), panels
    )


def _compute_mean_utilisation(frame: pd.DataFrame, keys: list[str]) -> pd.Series:
    times = frame.assign(busy=frame["utilisation"] * frame["duration_s"])
    sums = times.groupby(["learner", *keys])[["busy", "duration_s"]].sum()
    return (sums["busy"] / sums["duration_s"]).fillna(0)


def _get_learner_utilisation(loads: pd.Series, learner: str) -> dict[Any, float]:
    return dict(loads[learner].items()) if learner in loads.index.get_level_values(0) else {}


def _compute_node_positions(
    network: dict[str, Any], edges: list[tuple[str, ...]]
) -> dict[str, np.ndarray]:
    """Return node positions: geographic where available, and from a spring layout otherwise."""
    nodes = list(dict.fromkeys([*(end for link in edges for end in link), *network["eeps"]]))
    coordinates = {
        node: np.array(position) for node in nodes if (position := network["nodes"][node])
    }
    if coordinates:
        projection_scale = np.array(
            [np.cos(np.radians(np.mean([position[1] for position in coordinates.values()]))), 1]
        )
        coordinates = {node: position * projection_scale for node, position in coordinates.items()}
    if len(coordinates) == len(nodes):
        return coordinates
    graph = nx.Graph(edges)
    graph.add_nodes_from(nodes)
    if len(coordinates) < 2:
        return _align_principal_axis(
            nx.spring_layout(graph, seed=0, iterations=200 if len(nodes) < 100 else 40)
        )
    points = np.array(list(coordinates.values()))
    origin, span = points.min(axis=0), np.ptp(points, axis=0).max() or 1
    initial_positions = {node: (position - origin) / span for node, position in coordinates.items()}
    return dict(
        nx.spring_layout(graph, k=0.02, pos=initial_positions, fixed=list(coordinates), seed=0)
    )


def _align_principal_axis(positions: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Rotate `positions` so that their first principal axis is horizontal."""
    points = np.array(list(positions.values()))
    axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=len(points) < 2)[2]
    return dict(zip(positions, points @ axes.T, strict=True))


def _build_map_series(
    network: dict[str, Any],
    edges: list[tuple[str, ...]],
    positions: dict[str, np.ndarray],
    link_utilisation: dict[Any, float],
    eep_utilisation: dict[Any, float],
) -> list[Series]:
    def find_band(load: float) -> str:
        return next(
            name for name, (upper_bound, _) in _UTILISATION_BANDS.items() if load < upper_bound
        )

    def build_link_series(
        label: str, links: list[tuple[str, ...]], colour: str, size: float
    ) -> Series:
        line_break = np.full(2, np.nan)
        points = [
            position
            for source, target in links
            for position in (positions[source], positions[target], line_break)
        ]
        x, y = np.reshape(points, (-1, 2)).T
        return Series(label, x, y, Style(colour, size=size))

    def build_node_series(
        label: str, nodes: dict[str, str], style: Style, show_names: bool
    ) -> Series:
        x, y = np.reshape([positions[node] for node in nodes], (-1, 2)).T
        return Series(
            label, x, y, style, "nodes", names=list(nodes.values()), show_names=show_names
        )

    loads = {
        link: max(link_utilisation.get(link, -1), link_utilisation.get(link[::-1], -1))
        for link in edges
    }
    series = [
        build_link_series(
            "link, unused", [link for link in edges if loads[link] < 0], LIGHT_GREY, 0.8
        )
    ]
    for i, (name, (_, colour)) in enumerate(_UTILISATION_BANDS.items()):
        band_links = [link for link in edges if loads[link] >= 0 and find_band(loads[link]) == name]
        series.append(build_link_series(f"link, {name}", band_links, colour, 1.2 + 0.7 * i))

    service_nodes = {*network["eeps"], *network["servers"]}
    clients, is_small = set(network["clients"]), len(positions) <= 40
    for label, colour, is_client in (("node", GREY, False), ("client", "#009E73", True)):
        node_labels = {
            node: node
            for node in positions
            if node not in service_nodes and (node in clients) == is_client
        }
        series.append(
            build_node_series(
                label,
                node_labels,
                Style(colour, marker="circle", size=5 if is_small else 2.5),
                is_small,
            )
        )
    servers = {
        node: "" if node in eep_utilisation else node
        for node in network["servers"]
        if node in positions
    }
    series.append(
        build_node_series("server", servers, Style("#000000", marker="diamond", size=9), True)
    )
    for name, (_, colour) in _UTILISATION_BANDS.items():
        eeps = {
            node: f"{node} {load:.0%}"
            for node, load in eep_utilisation.items()
            if find_band(load) == name
        }
        series.append(
            build_node_series(
                f"EEP, {name}",
                eeps,
                Style(colour, marker="square", size=8),
                len(eep_utilisation) <= 20,
            )
        )
    return series
