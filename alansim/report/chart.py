"""Backend-independent chart model, rendered by matplotlib for files and plotly for HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from alansim.report.statistics import CENSORED_NOTE, get_censoring_note
from learners.support.palette import OKABE_ITO

Dash = Literal["solid", "dashed", "dotted", "dashdot"]
Shape = Literal["line", "points", "area", "bar", "nodes"]

MAX_LINES = len(OKABE_ITO)
"""The maximum number of lines per panel, excluding the reference learners."""
GREY, LIGHT_GREY = "#777777", "#DDDDDD"
MARKERS = {"circle": "o", "square": "s", "triangle-up": "^", "diamond": "D", "triangle-down": "v"}
"""Maps plotly marker names to matplotlib marker codes."""
_DASHES: tuple[Dash, ...] = ("solid", "dashdot", "dashed", "dotted")


class Style(NamedTuple):
    colour: str
    dash: Dash = "solid"
    marker: str = ""
    size: float = 1.2
    """The line width or node marker size, in points."""


@dataclass(frozen=True)
class Series:
    label: str
    x: np.ndarray
    y: np.ndarray
    style: Style
    shape: Shape = "line"
    """Areas are stacked, and bars are grouped."""
    interval: tuple[np.ndarray, np.ndarray] | None = None
    """The lower and upper bounds of `y`."""
    x_interval: tuple[np.ndarray, np.ndarray] | None = None
    names: Sequence[str] = ()
    """The names of the nodes or points."""
    show_names: bool = False
    """Whether `names` are drawn as labels, in addition to hover text."""
    learner: str = ""
    """The learner's name if faceting may move the series to another panel, otherwise empty."""
    censored: np.ndarray | None = None
    """Mask of the percentiles that would be higher if incomplete requests were counted."""


class VerticalMark(NamedTuple):
    """A vertical line. It is semi-transparent if `label` is empty."""

    x: float
    label: str


@dataclass(frozen=True)
class Panel:
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    title: str = ""
    y_max: float | None = None
    from_zero: bool = True
    """Whether the y axis starts at 0. Ignored if any series has the shape "points"."""
    marks: Sequence[VerticalMark] = ()
    ticks: Mapping[float, str] | None = None
    """Tick labels by x position, in ascending order. None gives a numeric axis."""
    log_x: bool = False
    log_y: bool = False
    is_map: bool = False
    extent: tuple[tuple[float, float], tuple[float, float]] | None = None
    """For a facet, the x and y ranges shared by all facets of the original panel."""
    height: float = 1.6
    """In inches."""


@dataclass(frozen=True)
class HeatMap:
    values: np.ndarray
    texts: Sequence[Sequence[str]]
    columns: Sequence[str]
    rows: Sequence[str]
    x_label: str
    y_label: str
    title: str
    measure: str
    limits: tuple[float, float]
    height: float = 2.6


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    """The self-contained caption, rendered below the panels."""
    panels: Sequence[Panel | HeatMap]
    columns: int = 1


def thin_ticks(ticks: Mapping[float, str], max_count: int) -> dict[float, str]:
    """Return `ticks` without those closer than 1/`max_count` of the range to the previous."""
    min_spacing = (max(ticks) - min(ticks)) / max_count
    selected: dict[float, str] = {}
    for position, label in ticks.items():
        if not selected or position - next(reversed(selected)) >= min_spacing:
            selected[position] = label
    return selected


def find_asterisks(series: Series) -> list[int]:
    """Return the indices of censored points to mark with an asterisk, about 30 per line."""
    if series.censored is None:
        return []
    indices = np.flatnonzero(series.censored & np.isfinite(series.y))
    spacing = 1 if series.shape == "points" else -(-len(series.x) // 30)
    return list(indices[np.unique(indices // spacing, return_index=True)[1]])


def get_asterisk_note(panels: Sequence[Panel | HeatMap]) -> str:
    """Return the caption note on censored percentiles, or "" if `panels` contain none."""
    if any(
        find_asterisks(series)
        for panel in panels
        if isinstance(panel, Panel)
        for series in panel.series
    ):
        return CENSORED_NOTE
    rows = (row for panel in panels if isinstance(panel, HeatMap) for row in panel.texts)
    return get_censoring_note(text for row in rows for text in row)


def get_palette_style(index: int) -> Style:
    cycle_index, colour_index = divmod(index, len(OKABE_ITO))
    return Style(
        OKABE_ITO[colour_index],
        _DASHES[cycle_index % len(_DASHES)],
        [*MARKERS][index % len(MARKERS)],
    )


def select_marker_indices(panel: Panel, series_index: int) -> list[int]:
    """Return the marker indices of a series, staggered so that coincident lines are visible."""
    x, series_count = panel.series[series_index].x, len(panel.series)
    if len(x) < 2:
        return [0] * len(x)
    x = np.log(x) if panel.log_x else x
    marker_count = min(8, max(2, 40 // series_count))
    fractions = (np.arange(marker_count) + (series_index + 0.5) / series_count) / marker_count
    return sorted(set(x.searchsorted(x[0] + fractions * (x[-1] - x[0])).tolist()))
