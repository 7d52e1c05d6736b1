"""Display names, figure layout and LaTeX output."""

import inspect
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import alansim
from alansim.cli import cli
from alansim.live.run import run_live
from alansim.report import figure_registry
from alansim.report.markup import ResultTable
from alansim.report.view import ResultsView


def make_surge_overrides(event_count):
    return {
        "epochs": event_count + 20,
        "events": [{"epoch": 10 + i, "surge": 1 + i % 2} for i in range(event_count)],
    }


def test_display_names_and_dagger_note_appear_in_figures_and_tables(run_cli):
    run_cli("compare small.yaml -l 'thompson(load=false)' -l random --seeds 2 --out out --no-plot")
    name = "--name 'thompson(load=false)=TS, a=1'"
    caption = run_cli(f"plot out --format svg --time --smooth 3 --no-footnote {name}")
    assert "rewards (TS, a=1)" in caption
    assert "† alansim adds to the published method: restarts" in caption
    svg = Path("out/performance.svg").read_text()
    assert ">TS, a=1 †<" in svg
    assert "Time (s), in windows of 1" in svg
    assert "alansim adds" not in svg
    table = run_cli(f"table out {name}")
    assert re.findall(r"^(\d) +(.+?)  +(\w+)", table, re.MULTILINE) == [
        ("1", "TS, a=1 †", "rewards"),
        ("2", "random", "nothing"),
    ]
    assert not re.search(r"\bour\b", table + caption, re.IGNORECASE)
    for options, message in {
        "--name thomson=T": "unknown learner or varied key 'thomson'",
        "--name random": "LEARNER=TEXT",
        "--name random=oracle": "distinct non-empty strings, got {'random': 'oracle'}",
        "--smooth 0": ">= 1, got 0",
        "-f scatter -x p96": "unknown measure 'p96'",
    }.items():
        assert message in run_cli(f"plot out {options}", 2)


@pytest.mark.parametrize(
    "command_line",
    [
        "run small.yaml",
        "compare small.yaml --seeds 1",
        "compare small.yaml bandwidth --set epochs=12 --seeds 1",
        "sweep small.yaml --vary epoch_length=5,10 --seeds 1",
    ],
)
def test_study_commands_accept_display_options_and_store_names(run_cli, command_line):
    command_line += " -l random --out out"
    for invalid_option in ("--name thompson=T", "--smooth 0"):
        run_cli(f"{command_line} {invalid_option}", 2)
        assert not Path("out").exists()
    assert "Baseline" in run_cli(f"{command_line} --name random=Baseline --time --smooth 3")
    page = next(Path("out").rglob("report.html")).read_text()
    assert "Time (s), in windows of 3 epochs" in page and "--name=random=Baseline --time" in page
    assert "Baseline" in run_cli("table out")
    assert "Uniform" in run_cli("table out --name random=Uniform")


def test_live_accepts_every_run_option():
    run, live = (
        {parameter.name for parameter in cli.commands[name].params} for name in ("run", "live")
    )
    assert {"names", "time", "smooth"} < run < live
    assert run - {"set_values", "no_plot"} < set(inspect.signature(run_live).parameters)


def test_heat_map_uses_key_display_name_and_cell_texts_do_not_overlap():
    vary = {"epochs": [2, 3, 4, 5], "network.eeps.edge.slots": [1, 2]}
    names = {"network.eeps.edge.slots": "Slots"}
    learners = ["random", "fixed"]
    results = alansim.sweep("small.yaml", vary, learners, seeds=2, jobs=1, names=names)
    assert results.table().header[:2] == ["epochs", "Slots"]
    figure = results.plot()
    figure.draw_without_rendering()
    assert figure.axes[0].get_ylabel() == "Slots"
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 8
    assert any("[" in text.get_text() for text in figure.axes[0].texts)


def test_fifteen_learners_are_faceted_with_shared_axes():
    names = [f"fixed(choice=t{i})" for i in range(15)]
    types = {f"t{i}": {"bandwidth": f"{i + 1} Mbit/s"} for i in range(15)}
    overrides = {
        "proxylets": types,
        "epochs": 3,
        "feedback.criteria": [{"weights": {"latency": 1}}],
    }
    results = alansim.compare("small.yaml", names, seeds=2, jobs=1, set=overrides)
    legends = [
        [text.get_text() for text in axes.get_legend().texts] for axes in results.plot().axes
    ]
    assert legends == [[*names[i : i + 5], "oracle"] for i in (0, 5, 10)]
    for row in np.reshape(results.plot("cdf").axes, (2, 3)):
        assert len({(axes.get_xlim(), axes.get_ylim()) for axes in row}) == 1
    suite = alansim.compare(["small.yaml"], names, seeds=1, jobs=1, set=overrides)
    assert len(suite.plot().axes) == 3
    assert suite.table().header == ["learner", "small", "mean", "worst"]


def test_coincident_curves_have_distinct_marker_positions():
    results = alansim.compare(
        "small.yaml", ["custom.py:Fixed", "custom.py:Fixed(type=0)"], seeds=1, set={"epochs": 60}
    )
    first, second = (
        line.get_xdata() for line in results.plot().axes[0].lines if line.get_linestyle() == "None"
    )
    assert len(first) > 2
    assert not np.intersect1d(first, second).size


def test_execution_bands_are_drawn_only_if_execution_time_is_rewarded():
    latency_overrides = {"feedback.criteria.1.weights": {"latency": 1}}
    assert [
        len(alansim.run("small.yaml", set=overrides).plot().axes)
        for overrides in ({}, latency_overrides)
    ] == [3, 2]


def test_twelve_changes_are_numbered_and_listed_in_recovery_table():
    results = alansim.compare(
        "small.yaml", ["random"], seeds=2, set=make_surge_overrides(11) | {"epochs": 40}
    )
    chart = figure_registry.build_chart(ResultsView(results), "performance")
    assert [mark.label for mark in chart.panels[0].marks] == [str(n) for n in range(1, 13)]
    assert "(1) long_execution; (2) load × 1; (3) load × 2" in chart.caption
    assert results.table().header[-2:] == ["regret", "recovery"]
    assert [row[0] for row in results.table("recovery").rows] == ["12: load × 1, at epoch 20"]


def test_hundreds_of_events_emit_no_warning():
    with warnings.catch_warnings(action="error"):
        alansim.run("small.yaml", set=make_surge_overrides(300) | {"epoch_length": 1}, out="out")
    assert "of 301 changes" in Path("out/report.html").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_large_latex_table_compiles_without_overflow():
    row = [r"[a]_$\x$ & <b> 100% ~^ #{}", "a †", "-0.1 ± 0.2", '"load" × 2 → 3 µs, ε ≤ Δ'] * 3
    table = ResultTable("Odd_names", row, [row] * 90, ["† A note."])
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}Text.\n{table.latex()}\n\\end{{document}}", "utf-8")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
    assert not re.search("Overfull|too large", log)
    assert Path("paper.aux").read_text().count("{tab:odd-names}") == 1


def test_latex_table_aligns_decimal_points():
    latex = ResultTable("T", ["a"], [["120.5"], ["7.5 ± 1.0"], ["n/a"]]).latex()
    assert "\n120.5 " in latex and "\n\\phantom{00}7.5 " in latex and "\nn/a " in latex
