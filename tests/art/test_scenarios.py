"""The ART learners on the simulated network, with three seeds. The evaluation uses twenty."""

import pytest

import alansim
from learners import checks, registry


def measure_performance(scenario, learner, seed, **scenario_overrides):
    run = alansim.run(alansim.load(scenario, set=scenario_overrides), learner=learner, seed=seed)
    return run.epochs.set_index("epoch")["performance"]


def measure_mean_performance(scenario, learner="snap-drift", **scenario_overrides):
    return (
        sum(
            measure_performance(scenario, learner, seed, **scenario_overrides) for seed in (1, 2, 3)
        )
        / 3
    )


def test_adapts_to_each_criterion_change():
    performances = measure_mean_performance("criteria-switch")
    assert min(performances.loc[start + 28 : start + 100].mean() for start in (0, 100, 200)) > 0.96


@pytest.mark.parametrize("learner", ["snap-drift", "art", "lvq", "smart"])
def test_mixed_traffic_is_learned(learner):
    assert measure_mean_performance("mixed", learner, epochs=80).loc[50:].mean() > 0.9


def test_outperforms_idle_oracle_under_congestion():
    assert (
        measure_mean_performance("congested") - measure_mean_performance("congested", "idle-oracle")
    ).loc[100:].mean() > 0.25


@pytest.mark.parametrize("learner", ["snap-drift", "thompson"])
def test_adapts_to_outage_and_repair(learner):
    regret = measure_mean_performance("outage", "oracle") - measure_mean_performance(
        "outage", learner
    )
    assert max(regret.loc[95:160].mean(), regret.loc[175:].mean()) < 0.05


def test_classes_that_start_late_are_learned():
    events = [
        {"epoch": epoch, "mix": {"video": share, "bulk": share}}
        for epoch, share in ((1, 0), (101, 5))
    ]
    assert measure_mean_performance("mixed", events=events).loc[150:].mean() > 0.88


def test_accurate_metafiles_accelerate_learning_and_inaccurate_ones_are_corrected():
    without_metafiles = measure_mean_performance("mixed", "snap-drift(metafiles=false)", epochs=20)
    assert (measure_mean_performance("mixed", epochs=20) - without_metafiles).mean() > 0.1
    assert measure_mean_performance("misleading", epochs=80).loc[50:].mean() > 0.9


def test_per_request_rewards_converge_faster_than_mean_reward():
    with_rewards = measure_mean_performance("misleading", "snap-drift(feedback=rewards)", epochs=20)
    assert (with_rewards - measure_mean_performance("misleading", epochs=20)).mean() > 0.08


def test_attention_selects_relevant_field():
    gain = measure_mean_performance("continuous", epochs=120) - measure_mean_performance(
        "continuous", "snap-drift(attention=false)", epochs=120
    )
    assert gain.loc[90:].mean() > 0.1


@pytest.mark.parametrize(
    "learner",
    [
        *("snap-drift", "art", "lvq", "smart", "smart(nodes=2)"),
        *(f"snap-drift(reselect={reselect})" for reselect in ("none", "provisional")),
        "snap-drift(training=interleaved)",
        "snap-drift(categories=1)",
        "snap-drift(feedback=rewards)",
        "snap-drift(metafiles=false, load=false, restarts=false)",
    ],
)
def test_conformance_checks_pass(learner):
    results = list(checks.check(registry.find(learner)))
    assert [
        result for result in results if result.status != "passed" and "prepar" not in result.name
    ] == []


def test_one_category_with_attention_suffices_on_mixed():
    epochs = alansim.run("mixed", "snap-drift(category_vigilance=0)").epochs
    assert epochs["live_categories"].max() == 1
    assert epochs["performance"].iloc[100:].mean() > 0.9


def test_attention_works_with_encoded_custom_fields():
    overrides = {
        "workload.fields": {"priority": {"uniform": [0, 1]}},
        "encoding.fields": ["priority"],
    }
    performances = measure_mean_performance(
        "continuous", "snap-drift(metafiles=false)", epochs=120, **overrides
    )
    assert performances.loc[90:].mean() > 0.78
