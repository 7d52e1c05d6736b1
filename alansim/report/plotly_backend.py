"""Renders panels as plotly.js figures. All text is escaped, since plotly parses HTML tags."""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np

from alansim.report.chart import (
    GREY,
    HeatMap,
    Panel,
    find_asterisks,
    select_marker_indices,
    thin_ticks,
)

_DASHES = {"solid": "solid", "dashed": "dash", "dotted": "dot", "dashdot": "dashdot"}


def build_figure(panel: Panel | HeatMap) -> dict[str, Any]:
    layout: dict[str, Any] = {
        "height": int(135 * panel.height) + 110,
        "margin": {"l": 65, "r": 15, "t": 55 if panel.title else 35, "b": 50},
        "title": {"text": _escape_text(panel.title), "x": 0.02, "font": {"size": 13}},
        "xaxis": {
            "title": {"text": _escape_text(panel.x_label)},
            "automargin": True,
            "zeroline": False,
        },
        "yaxis": {"title": {"text": _escape_text(panel.y_label)}, "automargin": True},
        "font": {"family": "system-ui, sans-serif", "size": 12},
        "legend": {"font": {"size": 11}, "tracegroupgap": 0},
        "hoverlabel": {"namelength": -1},
    }
    if isinstance(panel, HeatMap):
        layout["xaxis"] |= _format_ticks(dict(enumerate(panel.columns)))
        layout["yaxis"] |= _format_ticks(dict(enumerate(panel.rows)))
        return {"data": [_build_heat_map_trace(panel)], "layout": layout}
    layout["showlegend"] = True
    if panel.is_map:
        layout["xaxis"] = {"visible": False}
        layout["yaxis"] = {"visible": False, "scaleanchor": "x"}
    elif panel.log_y:
        layout["yaxis"] |= {"type": "log", "dtick": 1, "exponentformat": "power"}
    elif panel.from_zero and not any(series.shape == "points" for series in panel.series):
        if panel.y_max:
            layout["yaxis"]["range"] = [0, panel.y_max]
        elif not any((series.y < 0).any() for series in panel.series):
            layout["yaxis"]["autorangeoptions"] = {"minallowed": 0}
    if panel.log_x:
        layout["xaxis"] |= {"type": "log", "dtick": "D2"}
    if panel.extent:
        for axis, bounds in zip(("xaxis", "yaxis"), panel.extent, strict=True):
            layout[axis].setdefault("autorangeoptions", {})["include"] = list(map(float, bounds))
    if panel.ticks:
        layout["xaxis"] |= _format_ticks(panel.ticks)
    vertical_line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": GREY, "width": 1},
    }
    layout["shapes"] = [
        vertical_line | {"x0": mark.x, "x1": mark.x, "opacity": 1 if mark.label else 0.3}
        for mark in panel.marks
    ]
    annotation_style = {
        "yref": "paper",
        "y": 1,
        "xanchor": "left",
        "showarrow": False,
        "font": {"size": 10},
    }
    layout["annotations"] = [
        annotation_style
        | {"x": mark.x, "text": _escape_text(mark.label), "yshift": 16 + 11 * (i % 2)}
        for i, mark in enumerate(mark for mark in panel.marks if mark.label)
    ]
    data = [trace for i in range(len(panel.series)) for trace in _build_traces(panel, i)]
    return {"data": data + _build_asterisk_traces(panel), "layout": layout}


def _build_asterisk_traces(panel: Panel) -> list[dict[str, Any]]:
    common_fields = {"mode": "text", "text": "*", "textposition": "top right", "cliponaxis": False}
    return [
        common_fields
        | {"x": _to_json_numbers(series.x[indices]), "y": _to_json_numbers(series.y[indices])}
        | {"textfont": {"color": series.style.colour, "size": 16}, "hoverinfo": "skip"}
        | {"legendgroup": str(series_index), "showlegend": False}
        for series_index, series in enumerate(panel.series)
        if (indices := find_asterisks(series))
    ]


def _build_traces(panel: Panel, series_index: int) -> list[dict[str, Any]]:
    series = panel.series[series_index]
    x, (colour, dash, marker, size) = _to_json_numbers(series.x), series.style
    common_fields = {"x": x, "legendgroup": str(series_index)}
    trace: dict[str, Any] = common_fields | {
        "y": _to_json_numbers(series.y),
        "name": _escape_text(series.label),
        "mode": "lines+markers" if marker or len(x) == 1 else "lines",
        "line": {"color": colour, "dash": _DASHES[dash], "width": 1.6 * size},
        "marker": {"color": colour, "symbol": f"{marker or 'circle'}-open", "size": 8},
    }
    if series.shape == "area":
        trace |= {"stackgroup": "all", "fillcolor": colour, "line": {"width": 0, "color": colour}}
    elif series.shape == "bar":
        trace |= {"type": "bar", "marker": {"color": colour}}
    elif series.shape == "points":
        trace["hovertext"] = [_escape_text(name) for name in series.names]
        for axis, values, bounds in (
            ("x", series.x, series.x_interval),
            ("y", series.y, series.interval),
        ):
            if bounds:
                lower_errors, upper_errors = (
                    _to_json_numbers(values - bounds[0]),
                    _to_json_numbers(bounds[1] - values),
                )
                trace[f"error_{axis}"] = {
                    "array": upper_errors,
                    "arrayminus": lower_errors,
                    "thickness": 1,
                }
    elif series.shape == "nodes":
        trace["marker"] |= {"symbol": marker, "size": 1.5 * size}
        trace |= {"text": [_escape_text(name) for name in series.names], "hoverinfo": "text"}
        trace |= {"cliponaxis": False, "textposition": "top right"}
        trace["mode"] = "markers+text" if series.show_names else "markers"
    elif panel.is_map:
        trace["hoverinfo"] = "name"
    else:
        has_marker = np.isin(np.arange(len(x)), select_marker_indices(panel, series_index))
        trace["marker"] |= {"size": (8 * has_marker).tolist(), "opacity": 1}
        if series.interval:
            band_edge = common_fields | {"mode": "lines", "showlegend": False, "hoverinfo": "skip"}
            low, high = (
                band_edge
                | {"line": {"width": 0}, "y": _to_json_numbers(np.where(np.isnan(y), series.y, y))}
                for y in series.interval
            )
            return [low, high | {"fill": "tonexty", "fillcolor": f"{colour}22"}, trace]
    return [trace]


def _build_heat_map_trace(panel: HeatMap) -> dict[str, Any]:
    return {
        "type": "heatmap",
        "z": [_to_json_numbers(row) for row in panel.values],
        "text": [[_escape_text(text.replace(" ", "\n", 1)) for text in row] for row in panel.texts],
        "texttemplate": "%{text}" if len(panel.columns) <= 8 else "",
        "hoverinfo": "x+y+text",
        "colorscale": "Viridis",
        "zmin": panel.limits[0],
        "zmax": panel.limits[1],
        "colorbar": {"title": {"text": _escape_text(panel.measure), "side": "right"}},
    }


def _format_ticks(ticks: Mapping[float, str]) -> dict[str, Any]:
    ticks = thin_ticks(ticks, 40)
    return {"tickvals": list(ticks), "ticktext": [_escape_text(name) for name in ticks.values()]}


def _escape_text(text: str) -> str:
    return html.escape(text, quote=False).replace("\n", "<br>")


def _to_json_numbers(values: np.ndarray) -> list[float | None]:
    """Round `values` to six significant digits, and replace non-finite values with None."""
    return [float(f"{value:.6g}") if abs(value) < np.inf else None for value in values.tolist()]
