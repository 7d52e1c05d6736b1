"""Default smoothing, layout and labels of figures."""

import itertools

import numpy as np
import pytest

import alansim
from alansim.report import figure_registry
from alansim.report.view import ResultsView
from learners import Learner


def make_scenario(qualities, **settings):
    return {
        "network": {"clients": ["host"], "eeps": {"host": {"slots": 1}}},
        "proxylets": {
            name: {"quality": quality, "execution_time": {"exponential": "50 ms"}}
            for name, quality in qualities.items()
        },
        "workload": {"arrivals": {"poisson": "5/s"}},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
    } | settings


def get_band_width(chart):
    low, high = chart.panels[0].series[0].interval
    return np.mean(high - low)


def test_noisy_epochs_are_smoothed_with_caption_note():
    scenario = make_scenario({"bad": 0, "good": 1}, epochs=300, epoch_length=5)
    study = alansim.compare(scenario, ["random"], seeds=3, jobs=1)
    default, raw = (
        figure_registry.build_chart(ResultsView(study, smooth=window_length), "performance")
        for window_length in (None, 1)
    )
    assert get_band_width(raw) > 0.7 and "smoothed" not in raw.caption
    assert get_band_width(default) < 0.3 and "smoothed" in default.caption
    assert "windows of" in default.panels[0].x_label
    assert "smoothed" in figure_registry.build_chart(ResultsView(study), "selections").caption


def test_low_noise_epochs_are_not_smoothed():
    scenario = make_scenario({"bad": 0.5, "good": 0.6}, epochs=100)
    chart = figure_registry.build_chart(
        ResultsView(alansim.compare(scenario, ["random"], seeds=3, jobs=1)), "performance"
    )
    assert chart.panels[0].x_label == "Epoch" and "smoothed" not in chart.caption


def test_smoothing_is_skipped_if_it_cannot_narrow_the_interval():
    class ConstantChoice(Learner):
        def __init__(self, problem, rng):
            self.choice = rng.integers(2)

        def select(self, requests):
            return np.full(len(requests), self.choice)

    scenario = make_scenario({"bad": 0, "good": 1}, epochs=100, epoch_length=5)
    chart = figure_registry.build_chart(
        ResultsView(alansim.compare(scenario, [ConstantChoice], seeds=6, jobs=1)), "performance"
    )
    assert get_band_width(chart) > 0.5 and chart.panels[0].x_label == "Epoch"


@pytest.mark.parametrize("learners", [["random"], ["random", "rule-of-thumb", "oracle"]])
def test_long_type_names_preserve_panel_width_and_tick_spacing(learners):
    qualities = {f"a_family_of_models_{i}.trained_on_something-224": i / 56 for i in range(56)}
    scenario = make_scenario(qualities, epochs=1200, epoch_length=1)
    figure = alansim.compare(scenario, learners, seeds=1, jobs=1).plot("selections")
    figure.savefig("selections.png")
    assert sum(axes.get_position().width for axes in figure.axes) > 0.7
    for axes in figure.axes:
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def test_single_choice_study_is_labelled_with_choice_name():
    scenario = make_scenario({"resnet": 0.8}, epochs=4)
    run = alansim.run(scenario, "random")
    study = alansim.compare(scenario, ["random"], seeds=2, jobs=1)
    for results in (run, study):
        chart = figure_registry.build_chart(ResultsView(results.run_references()), "performance")
        assert [series.label for series in chart.panels[0].series] == ["resnet"]
        assert "random" not in chart.caption + results.table("service").text()
        assert list(results.summary["learner"].unique()) == ["random"]
    assert study.table(names={"random": "Baseline"}).rows[0][1] == "Baseline"


def test_single_learner_sweep_has_one_cdf_per_value():
    scenario, rates = make_scenario({"only": 1}, epochs=100), [4, 10]
    values = {"workload.arrivals.poisson": [f"{rate}/s" for rate in rates]}
    sweep = alansim.sweep(scenario, values, ["random"], seeds=3, jobs=1)
    assert "cdf" in sweep.figures()
    cdf_panel, _ = figure_registry.build_chart(ResultsView(sweep), "cdf").panels
    assert [series.label for series in cdf_panel.series] == ["4/s", "10/s"]
    for rate, series in zip(rates, cdf_panel.series, strict=True):
        # The sojourn time of an M/M/1 queue is exponential, with rate mu - lambda.
        np.testing.assert_allclose(series.y, 1 - np.exp((rate - 20) * series.x / 1000), atol=0.03)


def test_multi_learner_sweep_has_one_cdf_panel_per_variant():
    values, learners = {"epochs": [2, 4], "epoch_length": [10, 20]}, ["random", "rule-of-thumb"]
    sweep = alansim.sweep("small.yaml", values, learners, seeds=2, jobs=1)
    panels = figure_registry.build_chart(ResultsView(sweep), "cdf").panels
    assert len({panel.title for panel in panels[::2]}) == 4
    assert all([series.label for series in panel.series] == learners for panel in panels)
    sweep.plot("cdf").savefig("cdf.png")
