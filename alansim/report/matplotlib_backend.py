"""Renders charts as matplotlib figures, without pyplot or a GUI backend."""

import io
import itertools
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from alansim.report.chart import (
    GREY,
    MARKERS,
    Chart,
    HeatMap,
    Panel,
    find_asterisks,
    select_marker_indices,
    thin_ticks,
)

_RC_PARAMS: Any = {
    "text.parse_math": False,  # Render dollar signs in names literally.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "alansim",
}
_PAGE_WIDTH, _PAGE_HEIGHT = 7.2, 9.0
"""The text area of a two-column paper, in inches. Taller figures are scaled down by up to 30%."""
_PAGE_WIDTH_CHARACTERS = 110
_SIDE_LEGEND_WIDTHS = {1: 32, 2: 24, 3: 18}
"""The maximum line length of a side legend in characters, by the number of panel columns."""
_SAVE_OPTIONS: dict[str, Any] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}


class CaptionedFigure(Figure):
    """A matplotlib figure with a caption.

    Attributes:
        caption: The caption text, which is set even if it is not drawn.

    Examples:
        >>> import alansim
        >>> alansim.run("bandwidth", "random", set={"epochs": 2}).plot().caption[:30]
        'Performance is the mean reward'
    """

    caption = ""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure with alansim's font and SVG settings.

        Args:
            *arguments: Passed to `matplotlib.figure.Figure.savefig`.
            **options: Passed to `matplotlib.figure.Figure.savefig`.

        Raises:
            OSError: The file cannot be written.
            ValueError: matplotlib does not support the format.

        Examples:
            >>> buffer = io.BytesIO()
            >>> CaptionedFigure().savefig(buffer, format="pdf")
            >>> buffer.getvalue()[:4]
            b'%PDF'
        """
        with mpl.rc_context(_RC_PARAMS):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return encode_figure(self, "png", dpi=110)


class _AdaptiveTickLocator(MaxNLocator):
    """A locator that derives its tick count from the axis length at draw time."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        # matplotlib's tick space assumes labels 3 em wide. A digit is 0.64 em wide.
        label_width = 0.64 * (len(f"{vmax:.3g}" if vmax < 10 else f"{vmax:.0f}") + 1.5)
        tick_count = int(cast(Any, self.axis).get_tick_space() * 3 / label_width)
        self.set_params(nbins=min(max(tick_count, 1), 8))
        return super().tick_values(vmin, vmax)


def draw_chart(chart: Chart, footnote: bool = True) -> CaptionedFigure:
    """Draw `chart`, with its caption below the panels if `footnote` is true."""
    panels, columns = chart.panels, chart.columns
    heights = [panel.height for panel in panels[::columns]]
    caption_lines = textwrap.wrap(chart.caption, 145) if footnote else []
    legend_height = 0.17 * max(len(getattr(panel, "series", ())) for panel in panels)
    has_facet_columns = columns > 1 and isinstance(panels[0], Panel) and bool(panels[0].extent)
    height = sum(heights) + legend_height if has_facet_columns else max(sum(heights), legend_height)
    height += 0.4 + 0.11 * len(caption_lines)
    with mpl.rc_context(_RC_PARAMS):
        figure = CaptionedFigure(
            (_PAGE_WIDTH, min(height, max(_PAGE_HEIGHT, 0.7 * height))), layout="constrained"
        )
        figure.caption = chart.caption
        grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        legends: dict[Axes, dict[str, Any]] = {}
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(grid[index])
            if isinstance(panel, HeatMap):
                _draw_heat_map(axes, panel)
            else:
                label_marks = index == 0 and columns == 1 and not panel.title
                legends[axes] = _draw_panel(axes, panel, label_marks=label_marks)
                if index % columns and panel.y_label == panels[index - 1].y_label:
                    axes.set_ylabel("")
                    axes.tick_params(labelleft=not has_facet_columns)
                if (
                    index + columns < len(panels)
                    and len({other_panel.x_label for other_panel in panels}) == 1
                ):
                    axes.set_xlabel("")
                elif columns > 2:
                    axes.set_xlabel(textwrap.fill(panel.x_label, 20))
            lines = (textwrap.fill(line, 22) for line in panel.title.split("\n"))
            axes.set_title("\n".join(lines) if columns > 2 else panel.title, loc="left")
        if caption_lines:
            figure.supxlabel("\n".join(caption_lines), x=0.01, ha="left", fontsize=6.5)
        if has_facet_columns:
            _add_column_legends(legends, columns)
        else:
            _add_legends(figure, legends, columns)
    return figure


def encode_figure(figure: Figure, format: str, dpi: int = 180) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=dpi, **_SAVE_OPTIONS[format])
    return buffer.getvalue()


def _draw_panel(axes: Axes, panel: Panel, label_marks: bool) -> dict[str, Any]:
    """Draw `panel` on `axes`, and return its legend entries."""
    entries, baseline = {}, np.zeros(1)
    for i, series in enumerate(panel.series):
        if series.shape == "area":
            x, low, high = _widen_single_point(
                series.x, baseline + 0 * series.y, baseline := baseline + series.y
            )
            artist: Any = axes.fill_between(x, low, high, color=series.style.colour, linewidth=0)
        elif series.shape == "bar":
            width = 0.8 / len(panel.series)
            artist = axes.bar(
                series.x - 0.4 + (i + 0.5) * width, series.y, width, color=series.style.colour
            )
        else:
            artist = _draw_line(axes, panel, i)
        entries[series.label] = artist
    if panel.is_map:
        axes.set_aspect("equal", "datalim")
        axes.margins(0.08)
        axes.set_axis_off()
        return entries

    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.extent:
        axes.update_datalim(np.transpose(panel.extent))
    has_points = any(series.shape == "points" for series in panel.series)
    if panel.ticks:
        _set_ticks(axes.xaxis, panel.ticks)
    elif not has_points:
        axes.margins(x=0)
        is_integer = panel.x_label.startswith("Epoch")
        locator = _AdaptiveTickLocator(integer=is_integer, steps=[1, 2, 5, 10], min_n_ticks=1)
        axes.xaxis.set_major_locator(locator)
    for name, axis, is_log in (("x", axes.xaxis, panel.log_x), ("y", axes.yaxis, panel.log_y)):
        if is_log:
            axes.set(**{f"{name}scale": "log"})
            axis.set_major_locator(LogLocator(numticks=12))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter(NullFormatter())
    autoscale_y = has_points or panel.log_y or not panel.from_zero
    if not (autoscale_y or any((series.y < 0).any() for series in panel.series)):
        y_max = panel.y_max or 1.03 * axes.get_ylim()[1]
        # Lower the limit so that the x axis does not cover a line at y = 0.
        axes.set_ylim(-0.03 * y_max * any(series.shape == "line" for series in panel.series), y_max)
    _draw_marks(axes, panel, label_marks)
    is_stacked = any(series.shape == "area" for series in panel.series)
    return dict(reversed(entries.items())) if is_stacked else entries


def _draw_marks(axes: Axes, panel: Panel, label_marks: bool) -> None:
    left, right = axes.get_xlim()
    for mark in panel.marks:
        alpha = 1 if mark.label else 0.3
        axes.axvline(mark.x, color=GREY, linewidth=0.7, alpha=alpha, zorder=1.9)
    axes.set_xlim(left, right)
    characters_per_unit = 85 / (right - left)
    labels: list[tuple[float, str]] = []
    for x, label in sorted(mark for mark in panel.marks if mark.label and label_marks):
        # Merge labels that would overlap.
        if labels and (x - labels[-1][0]) * characters_per_unit < min(len(labels[-1][1]) + 1, 9):
            x, previous_label = labels.pop()
            label = (
                f"{previous_label},{label}" if label.isdecimal() else f"{previous_label}; {label}"
            )
        labels.append((x, label))
    style: Any = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
    for (x, label), (next_x, _) in itertools.pairwise([*labels, (right, "")]):
        max_width = max(int((next_x - x) * characters_per_unit), 9)
        text = textwrap.fill(label, max_width, max_lines=4, placeholder="…", break_long_words=False)
        axes.annotate(text, (x, 1), (0, 2), va="bottom", fontsize=6.5, **style)


def _get_width_fraction(axes: Axes) -> float:
    """Return the fraction of the figure width that `axes` occupies."""
    grid = axes.get_gridspec()
    return 1 / grid.ncols if grid else 1


def _widen_single_point(x: np.ndarray, *ys: np.ndarray) -> Sequence[np.ndarray]:
    """Widen a single-point area to one epoch, since its width would otherwise be 0."""
    return (x, *ys) if len(x) > 1 else (x + np.array([-0.5, 0.5]), *(y.repeat(2) for y in ys))


def _draw_line(axes: Axes, panel: Panel, series_index: int) -> Any:
    series = panel.series[series_index]
    x, y, (colour, dash, marker, size) = series.x, series.y, series.style
    style: dict[str, Any] = {"color": colour, "marker": MARKERS.get(marker, "o" * (len(x) == 1))}
    for *point, name in zip(x, y, series.names, strict=True) if series.show_names else ():
        axes.annotate(name, tuple(point), (4, 5), textcoords="offset points", fontsize=6)
    for index in find_asterisks(series):
        offset = (-9, -1) if series.shape == "points" else (-2, -1)
        axes.annotate("*", (x[index], y[index]), offset, textcoords="offset points", color=colour)
    if series.shape == "nodes":
        return axes.plot(x, y, linestyle="none", markersize=size, mec="w", mew=0.5, **style)[0]
    style |= {"linestyle": dash, "linewidth": size, "markersize": 4, "mew": 0.9}
    if series.shape == "points":
        error_bar_style: Any = {
            "color": colour,
            "linewidth": 0.8,
            "alpha": min(1, 5 / len(panel.series)),
        }
        if series.interval:
            axes.vlines(x, *series.interval, **error_bar_style)
        if series.x_interval:
            axes.hlines(y, *series.x_interval, **error_bar_style)
        # Hollow markers of different sizes keep coincident points visible.
        is_grouped = panel.ticks and not size
        style["markersize"] = 4 if is_grouped else 5 + 1.5 * (series_index % 3)
        return axes.plot(x, y, mfc="none", **style)[0]
    if series.interval:
        alpha = min(0.18, 0.5 / len(panel.series))
        axes.fill_between(x, *series.interval, color=colour, alpha=alpha, linewidth=0)
    if marker:  # Draw the markers separately, above all lines.
        indices = select_marker_indices(panel, series_index)
        axes.plot(x[indices], y[indices], mfc="w", zorder=3, **style)[0].set_linestyle("none")
    return axes.plot(x, y, mfc="w", markevery=[] if marker else None, **style)[0]


def _draw_heat_map(axes: Axes, panel: HeatMap) -> None:
    low, high = panel.limits
    mesh = axes.imshow(panel.values, "viridis", vmin=low, vmax=high, origin="lower", aspect="auto")
    axes.figure.colorbar(mesh, label=panel.measure)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    _set_ticks(axes.xaxis, dict(enumerate(panel.columns)))
    _set_ticks(axes.yaxis, dict(enumerate(panel.rows)))
    cell_size = (
        (_PAGE_WIDTH * _get_width_fraction(axes) - 2) / len(panel.columns),
        panel.height / len(panel.rows),
    )
    max_width, max_lines = max(int(cell_size[0] / 0.05), 1), int(cell_size[1] / 0.13)
    texts = [
        [textwrap.wrap(text, max_width, break_long_words=False) for text in row]
        for row in panel.texts
    ]
    if max_lines and all(len(line) <= max_width for row in texts for text in row for line in text):
        # Omit the intervals if they do not fit in the cells.
        fits_intervals = all(len(text) <= max_lines for row in texts for text in row)
        for (row, column), value in np.ndenumerate(panel.values):
            colour = "black" if value - low > 0.55 * (high - low) else "white"
            cell_lines = texts[row][column]
            text = (
                "\n".join(cell_lines)
                if fits_intervals
                else re.sub(r" [^*]*", "", panel.texts[row][column])
            )
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=6)


def _set_ticks(axis: Any, ticks: Mapping[float, str]) -> None:
    is_x, width_fraction = axis.axis_name == "x", _get_width_fraction(axis.axes)
    ticks = thin_ticks(ticks, int(40 * width_fraction) if is_x else 40)
    texts = [textwrap.fill(name, 28, max_lines=2) for name in ticks.values()]
    needs_rotation = is_x and len(texts) * max(map(len, texts)) > 70 * width_fraction
    style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if needs_rotation else {}
    axis.set_ticks(list(ticks), texts, parse_math=False, **style)


def _wrap_legend_entries(entries: dict[str, Any], width: int = 32) -> tuple[list[Any], list[str]]:
    labels = [textwrap.fill(label, width, break_long_words=False) for label in entries]
    return list(entries.values()), labels


def _add_legends(figure: Figure, legends: dict[Axes, dict[str, Any]], columns: int) -> None:
    """Add legends to the right of the panels, or above them if the labels are too wide."""
    all_entries = {
        label: artist for axes_entries in legends.values() for label, artist in axes_entries.items()
    }
    has_common_entries = len(legends) > 1 and list(all_entries) == list(
        next(iter(legends.values()))
    )
    use_figure_legend = columns > 1 or has_common_entries
    for index, (axes, entries) in enumerate(legends.items()):
        handles, labels = _wrap_legend_entries(all_entries if use_figure_legend else entries)
        if not labels or (use_figure_legend and index):
            continue
        widths = [max(map(len, label.split("\n"))) for label in labels]
        if max(widths) > _SIDE_LEGEND_WIDTHS.get(columns, 0):
            column_count = _count_legend_columns(widths)
            row_count = math.ceil(sum(1 + label.count("\n") for label in labels) / column_count)
            figure.set_figheight(figure.get_figheight() + 0.16 * row_count)
            if index:
                anchor: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderpad": 0}
                axes.legend(handles, labels, ncols=column_count, **anchor)
            else:
                figure.legend(handles, labels, ncols=column_count, loc="outside upper left")
        elif use_figure_legend:
            figure.legend(handles, labels, loc="outside right upper")
        else:
            axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), borderpad=0)


def _count_legend_columns(label_widths: list[int]) -> int:
    """Return the maximum column count that fits the page. A handle is 8 characters wide."""
    for count in range(len(label_widths), 1, -1):
        columns = np.array_split(label_widths, count)
        if sum(column.max() + 8 for column in columns) <= _PAGE_WIDTH_CHARACTERS:
            return count
    return 1


def _add_column_legends(legends: dict[Axes, dict[str, Any]], columns: int) -> None:
    """Add one legend above each column of facets, listing that column's learners."""
    for column_index, top_axes in enumerate(list(legends)[:columns]):
        column = list(legends.values())[column_index::columns]
        entries = _wrap_legend_entries(
            {label: artist for axes_entries in column for label, artist in axes_entries.items()},
            110 // columns,
        )
        y_offset = 1.04 + 0.1 * len(top_axes.get_title("left").splitlines())
        top_axes.legend(
            *entries, loc="lower left", bbox_to_anchor=(0, y_offset), borderpad=0, fontsize=6.5
        )
