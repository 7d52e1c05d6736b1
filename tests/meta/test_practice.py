import numpy as np
import pytest
from scipy import stats

from alansim.simulation import practice as practice_module
from alansim.simulation.loading import load
from alansim.simulation.simulation import Simulation
from learners import Sees

TWO_TYPES = {
    "epochs": 4,
    "network": {"clients": ["edge"], "eeps": {"edge": {}}},
    "proxylets": {"slow": {"bandwidth": "10 kbit/s"}, "fast": {"bandwidth": "10 Mbit/s"}},
    "workload": {
        "arrivals": {"poisson": "4/s"},
        "requests": {"bandwidth": {"choice": ["10 kbit/s", "10 Mbit/s"]}},
    },
    "encoding": {"edges": {"bandwidth": ["300 kbit/s"]}},
    "feedback": {"criteria": [{"weights": {"bandwidth": 1}}]},
}


def make_practice_tasks(scenario="mixed", changes=None):
    return Simulation(load(scenario, changes), Sees.LABELS).problem.practice


def sample_labels(tasks, n_tasks=8, n_rows=20):
    return tasks.sample(np.random.default_rng(1), n_tasks, n_rows)


def sample_rewards(tasks, n_tasks=8, n_rows=20):
    return tasks.sample_rewards(np.random.default_rng(1), n_tasks, n_rows)


@pytest.mark.parametrize(
    "changes",
    [
        {"feedback.criteria": [{"weights": {"price": 1}}]},
        {"events": [{"epoch": 1, "withdraw": "video-low"}, {"epoch": 1, "mix": {"web": 0}}]},
        {"seed": 7, "epochs": 3, "epoch_length": 5, "feedback.labels_per_epoch": 0},
        {"network.eeps.edge.slots": 1, "workload.arrivals.poisson": "40/s"},
    ],
)
def test_tasks_are_independent_of_criteria_events_and_run_settings(changes):
    baseline, changed = make_practice_tasks(), make_practice_tasks(changes=changes)
    np.testing.assert_equal(sample_labels(changed), sample_labels(baseline))
    np.testing.assert_equal(sample_rewards(changed), sample_rewards(baseline))
    assert changed.fingerprint == baseline.fingerprint


def test_fingerprint_changes_with_each_task_dependency():
    changes = [
        None,
        {"proxylets.video-low.price": 5.001},
        {"workload.classes.web.share": 3.001},
        {"network.eeps.edge.speed": 1.001},
        {"proxylets.video-low.advertised": {"price": 5.001}},
        {"network.server": "edge"},
        {"encoding.bits_per_field": 6},
    ]
    fingerprints = {make_practice_tasks(changes=change).fingerprint for change in changes}
    assert len(fingerprints) == len(changes)


def test_labels_are_independent_of_request_bits_across_tasks():
    bits, labels = sample_labels(make_practice_tasks(), 400, 12)
    narrow = bits[:, 0, 0] == 1
    for group in (narrow, ~narrow):
        assert stats.chisquare(np.bincount(labels[group, 0], minlength=8)).pvalue > 0.01


def test_criteria_use_exactly_the_defined_terms(monkeypatch):
    sampled_terms, reward_class = set(), practice_module.Reward
    monkeypatch.setattr(
        practice_module,
        "Reward",
        lambda weights, scales: sampled_terms.update(weights) or reward_class(weights, scales),
    )
    # This scenario defines no prices.
    sample_labels(make_practice_tasks("criteria-switch"), 20)
    assert sampled_terms == {"bandwidth", "long_execution", "short_execution", "latency", "fit"}


def test_labels_are_the_optimal_types_in_an_analytic_case():
    # Narrow requests take `slow` under `fit`, and `fast` under `bandwidth`. Wide ones take `fast`.
    bits, labels = sample_labels(make_practice_tasks(TWO_TYPES), 60)
    label_pairs = set()
    for narrow, task_labels in zip(bits[:, :, 0] == 1, labels, strict=True):
        [narrow_label], [wide_label] = set(task_labels[narrow]), set(task_labels[~narrow])
        label_pairs.add((narrow_label, wide_label))
    assert label_pairs == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_trace_determines_requests_and_fingerprint(tmp_path):
    def sample_from_trace(rates):
        file = tmp_path / "trace.csv"
        file.write_text("t,rate\n" + "".join(f"{t},{rate}\n" for t, rate in enumerate(rates)))
        columns = {"bandwidth": {"column": "rate", "unit": "kbit/s"}}
        trace = {"file": str(file), "time": {"column": "t", "unit": "s"}, "columns": columns}
        tasks = make_practice_tasks(TWO_TYPES | {"workload": {"trace": trace}})
        return tasks.fingerprint, sample_labels(tasks, 20)[0][..., 0].mean()

    first_fingerprint, first_narrow_fraction = sample_from_trace([9, 9, 9, 9000])
    second_fingerprint, second_narrow_fraction = sample_from_trace([9, 9e3, 9e3, 9e3])
    assert first_fingerprint != second_fingerprint
    assert (first_narrow_fraction, second_narrow_fraction) == pytest.approx((0.75, 0.25), abs=0.08)


def test_price_term_stays_defined_when_one_of_many_types_has_a_price():
    types = {f"type{i}": {"bandwidth": f"{10 * i + 10} kbit/s"} for i in range(200)}
    types["type77"] |= {"price": 1}
    with np.errstate(all="raise"):
        _, labels = sample_labels(make_practice_tasks(TWO_TYPES | {"proxylets": types}), 20)
    assert labels.min() >= 0 and 100 < labels.max() < 200


def test_reward_tasks_depend_only_on_advertised_properties():
    actual = {"bandwidth": "90 kbit/s", "execution_time": "2 s", "output_ratio": 1, "price": 30}
    advertised = {
        "bandwidth": "800 kbit/s",
        "execution_time": "350 ms",
        "output_ratio": 0.3,
        "price": 5,
    }
    misadvertised = make_practice_tasks(
        changes={"proxylets.video-low": actual | {"advertised": advertised}}
    )
    np.testing.assert_equal(sample_rewards(misadvertised), sample_rewards(make_practice_tasks()))


def test_rewards_match_their_choices_with_many_types(monkeypatch):
    monkeypatch.setattr(practice_module, "ADVERTISED_SPREAD", 0.0)
    monkeypatch.setattr(practice_module, "_sample_criterion", lambda *_: {"price": 1})
    types = {f"type{i}": {"price": i + 1} for i in range(40)}
    changes = {"proxylets": types, "feedback": {"criteria": [{"weights": {"price": 1}}]}}
    _, choices, rewards = sample_rewards(make_practice_tasks(TWO_TYPES | changes), 30)
    assert len(np.unique(choices)) == 40
    np.testing.assert_allclose(rewards, 1 - (choices + 1) / 40, atol=1e-9)


def test_advertised_properties_override_hardware_specific_values():
    def sample_with_gpu_time(execution_time):
        properties = {"hardware": {"gpu": {"execution_time": execution_time}}}
        properties["advertised"] = {"execution_time": "350 ms"}
        changes = {f"proxylets.video-low.{key}": value for key, value in properties.items()}
        return sample_rewards(
            make_practice_tasks(changes=changes | {"network.eeps.edge.hardware": "gpu"})
        )

    np.testing.assert_equal(sample_with_gpu_time("10 ms"), sample_with_gpu_time("600 ms"))
