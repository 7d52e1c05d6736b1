"""Faceting: splits a panel with many learners into several panels with shared axes."""

import math
from dataclasses import replace

import numpy as np

from alansim.report.chart import MAX_LINES, Chart, HeatMap, Panel

_GROUP_SIZE, _MAX_GROUPS = 5, 4


def facet_chart(chart: Chart) -> Chart:
    """Split each panel that has more than `MAX_LINES` learners into facets.

    The facets share axis ranges, and each includes the reference series. If `chart` has several
    panels and all are split, each learner group is a column. Otherwise the layout is one column.
    """
    learners = [_list_learners(panel) for panel in chart.panels]
    needs_split = [len(names) > MAX_LINES for names in learners]
    if not any(needs_split):
        return chart
    if len(needs_split) > 1 and all(needs_split):
        all_learners = list(dict.fromkeys(name for names in learners for name in names))
        learners = [all_learners] * len(needs_split)
    rows = [
        _split_panel(panel, names) if split and isinstance(panel, Panel) else [panel]
        for panel, names, split in zip(chart.panels, learners, needs_split, strict=True)
    ]
    use_columns = len(rows) > 1 and all(needs_split)
    panels = [panel for row in rows for panel in row]
    return replace(chart, panels=panels, columns=len(rows[0]) if use_columns else 1)


def partition_learners(learners: list[str]) -> list[list[str]]:
    """Partition `learners` into one group per facet, preserving their order."""
    group_count = math.ceil(len(learners) / _GROUP_SIZE) if len(learners) > MAX_LINES else 1
    return [group.tolist() for group in np.array_split(learners, min(group_count, _MAX_GROUPS))]


def _list_learners(panel: Panel | HeatMap) -> list[str]:
    return (
        [series.learner for series in panel.series if series.learner]
        if isinstance(panel, Panel)
        else []
    )


def _split_panel(panel: Panel, learners: list[str]) -> list[Panel]:
    x = np.concatenate([series.x for series in panel.series])
    y = np.concatenate(
        [values for series in panel.series for values in (series.y, *(series.interval or ()))]
    )
    y = y[y > 0] if panel.log_y else y
    extent = (np.nanmin(x), np.nanmax(x)), (np.nanmin(y), np.nanmax(y))
    return [
        replace(
            panel,
            series=[
                series for series in panel.series if not series.learner or series.learner in group
            ],
            extent=extent,
            height=min(panel.height, 2),
        )
        for group in partition_learners(learners)
    ]
