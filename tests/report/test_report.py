"""Chart contents, escaping of names, and the HTML report."""

import csv
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import alansim
from alansim.report import figure_registry, matplotlib_backend
from alansim.report.view import ResultsView
from learners import from_request

SCRIPT_NAME = "</script><script>window.ran=1</script><b>"
SPECIAL_NAMES = {"slow": SCRIPT_NAME, "middling": r"_$\x$&", "campus": "=1+1", "edge": "_e$d$&"}


@pytest.fixture
def special_name_run():
    """A run whose learner, type and node names contain HTML, LaTeX and formula syntax."""
    text = Path("small.yaml").read_text()
    for name, replacement in SPECIAL_NAMES.items():
        text = text.replace(name, f"'{replacement}'")
    Path("special.yaml").write_text(text)
    learner = from_request(lambda request: request.id % 3)
    learner.__name__ = r"=_$\x$ & <i>"
    return alansim.run("special.yaml", learner, out="special")


def test_curves_are_means_with_t_intervals_and_change_marks():
    results = alansim.compare("small.yaml", ["random"], seeds=5)
    [panel] = figure_registry.build_chart(ResultsView(results), "performance").panels
    learner_series, oracle = panel.series
    values = results.epochs.pivot(index="seed", columns="epoch", values="performance")
    np.testing.assert_allclose(learner_series.y, values.mean())
    half_width = values.sem() * stats.t.ppf(0.975, 4)
    np.testing.assert_allclose(
        learner_series.interval,
        np.clip([learner_series.y - half_width, learner_series.y + half_width], 0, 1),
    )
    assert (learner_series.label, oracle.label) == ("random", "oracle")
    assert panel.marks == [(6.5, "long_execution")]


def test_resorted_csv_files_give_identical_output_and_damaged_files_are_rejected(run_cli):
    results = alansim.compare("small.yaml", ["thompson", "random"], seeds=3, out="out", plot=False)

    def load_outputs():
        loaded = alansim.load_results("out")
        series = figure_registry.build_chart(ResultsView(loaded), "performance").panels[0].series
        return {line.label: list(line.y) for line in series}, loaded.table("service").text()

    expected = load_outputs()
    for name in ("epochs", "summary"):
        table = getattr(results, name).sort_values("performance")
        table.to_csv(f"out/{name}.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert load_outputs() == expected
    results.epochs[:-1].to_csv("out/epochs.csv", index=False)
    assert "lacks epochs of random" in run_cli("plot out", 2)
    results.epochs.to_csv("out/epochs.csv", index=False, sep=";")
    assert "not a comma" in run_cli("plot out", 2)
    Path("out/summary.csv").unlink()
    assert "summary.csv: the file is missing" in run_cli("table out", 2)


def test_swept_values_are_sorted_and_positioned_to_scale():
    vary = {"workload.arrivals.poisson": ["1/s", "8/s", "2/s"]}
    [panel] = figure_registry.build_chart(
        ResultsView(alansim.sweep("small.yaml", vary, seeds=1)), "performance"
    ).panels
    assert panel.ticks == {1: "1/s", 2: "2/s", 8: "8/s"}
    assert list(panel.series[0].x) == [1, 2, 8]


def test_heat_map_cells_match_variant_means():
    vary = {"learner.type": [0, 2], "proxylets.slow.bandwidth": ["100 kbit/s", "400 kbit/s"]}
    overrides = {"epochs": 3, "workload.requests": None, "network.eeps.edge.queue": None}
    results = alansim.sweep("small.yaml", vary, ["custom.py:Fixed"], seeds=2, set=overrides)
    [heat_map] = figure_registry.build_chart(ResultsView(results), "performance").panels
    assert (heat_map.columns, heat_map.rows) == (["0", "2"], ["100 kbit/s", "400 kbit/s"])
    np.testing.assert_allclose(heat_map.values, [[0.1, 1], [0.4, 1]])
    assert results.plot().axes[0].get_xlabel() == "learner.type"


def test_long_run_is_downsampled():
    results = alansim.run("small.yaml", set={"epochs": 1500, "epoch_length": 1})
    learner_series = (
        figure_registry.build_chart(ResultsView(results, smooth=1), "performance")
        .panels[0]
        .series[0]
    )
    np.testing.assert_allclose(
        learner_series.y, results.epochs["performance"].to_numpy().reshape(-1, 3).mean(1)
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"epochs": 1, "epoch_length": 1},
        {"workload.requests.time_to_live": "1 ms"},
        {"network": {"clients": ["here"], "eeps": {"here": {}}}, "workload.requests": None},
    ],
)
def test_every_figure_renders_for_degenerate_study(overrides):
    results = alansim.compare("small.yaml", ["random", "oracle"], seeds=1, set=overrides, out="out")
    for name in results.figures():
        assert results.plot(name).axes
    assert "Findings" in Path("out/report.html").read_text()


def test_special_names_are_escaped_in_figures(special_name_run):
    texts = set()
    for name in ("performance", "queues", "map"):
        svg = ElementTree.fromstring(
            matplotlib_backend.encode_figure(special_name_run.plot(name), "svg")
        )
        texts |= {element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")}
    assert {*SPECIAL_NAMES.values(), r"=_$\x$ & <i>"} <= texts


def test_special_names_are_escaped_in_tables_and_csv_files(special_name_run):
    table = special_name_run.table()
    assert r"=\_\$\textbackslash{}x\$ \& \textless{}i\textgreater{}" in table.latex()
    assert r"=\_\$\\x\$ \& \<i\>" in table.markdown()
    texts = [table.csv(), *(file.read_text() for file in Path("special").glob("*.csv"))]
    cells = {cell for text in texts for row in csv.reader(text.splitlines()) for cell in row}
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
    assert "=1+1" in set(alansim.load_results("special").links["to"])


def test_html_report_works_offline_in_browser(special_name_run):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(offline=True).new_page()
        errors, requested_urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url := Path("special/report.html").resolve().as_uri())
        assert page.locator("h2").first.inner_text() == "Findings"
        assert page.locator(".plot").count() == page.locator(".js-plotly-plot").count() > 8
        assert {SCRIPT_NAME, SPECIAL_NAMES["middling"]} <= set(
            page.locator(".legendtext").all_text_contents()
        )
        assert page.evaluate("window.ran") is None

        plot = page.locator(".plot").first
        curves = plot.locator(".scatterlayer .trace")
        expect(curves).to_have_count(3)
        plot.locator(".legendtoggle").nth(2).click()
        expect(curves).to_have_count(2)

        plot.scroll_into_view_if_needed()
        box = plot.locator(".nsewdrag").bounding_box()
        point = plot.evaluate(
            "p => { const l = p._fullLayout;return [l.xaxis.l2p(3), l.yaxis.l2p(p.data[0].y[2])] }"
        )
        page.mouse.move(box["x"] + point[0], box["y"] + point[1])
        expect(plot.locator(".hovertext")).to_contain_text(
            f"(3, {special_name_run.epochs['performance'][2]:.6g}"[:7]
        )
        page.mouse.down()
        page.mouse.move(box["x"] + point[0] + 200, box["y"] + point[1] + 60, steps=4)
        page.mouse.up()
        page.wait_for_function("() => document.querySelector('.plot').layout.xaxis.range[0] > 2")
        browser.close()
    assert (errors, requested_urls) == ([], [url])
