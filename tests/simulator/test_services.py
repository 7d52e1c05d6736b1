"""Tests of execution times, instances, energy and user-defined fields."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from simulator.scenario_factory import SimulationResult, make_link, make_scenario, simulate_records

import alansim
from alansim import Simulation, load
from alansim.schema import distributions, units
from learners import Sees

LEAF_EEP = {"power": {"idle": "10 W", "busy": "30 W"}}


def test_energy_matches_leaf_example(make_trace_scenario):
    """The LEAF simulator's node draws 10 W idle and 30 W busy, and is busy for 5 s of 10."""
    settings = {"network__eeps__edge": LEAF_EEP, "proxylets__a__execution_time": "5 s"}
    run = alansim.run(make_trace_scenario([0], **settings, duration="10 s"), learner="fixed")
    assert run.eeps.energy_j.sum() == 200
    assert list(run.requests.energy_j) == [100]


@pytest.mark.parametrize(
    ("events", "joules"),
    [
        ([{"time": "7 s", "eep_down": "edge"}], 170),
        ([{"time": "6 s", "eep_down": "edge"}, {"time": "1 h", "eep_up": "edge"}], 160),
        ([{"time": "1 h", "eep_down": "edge"}], 200),
    ],
)
def test_eep_uses_no_energy_while_down_or_after_run(make_trace_scenario, events, joules):
    settings = {
        "network__eeps__edge": LEAF_EEP,
        "proxylets__a__execution_time": "5 s",
        "events": events,
    }
    assert (
        SimulationResult(make_trace_scenario([0], **settings, duration="10 s"))
        .get_eep_totals()
        .energy.item()
        == joules
    )


def test_removed_slot_is_released_when_its_request_ends(make_trace_scenario):
    @alansim.process
    def shrink_at_one_second(env, network):
        yield env.timeout(1)
        network.eeps["edge"].slots = 1

    settings = {
        "network__eeps__edge": LEAF_EEP | {"slots": 2},
        "processes": ["shrink_at_one_second"],
    }
    result = SimulationResult(make_trace_scenario([0, 0, 0], {"work": [2, 4, 1]}, **settings))
    assert list(result.records.end_s) == [2, 4, 5]
    totals = result.get_eep_totals().loc["edge"]
    assert (totals.energy, totals.slot_time, totals.slot_time_available) == (5 * 30, 7, 7)


@pytest.fixture
def offloading_scenario(make_trace_scenario):
    """Build a scenario with two non-overlapping requests of 1 MB and 2 units of work."""
    radio_link = {"bandwidth": "8 Mbit/s", "reverse_bandwidth": "16 Mbit/s", "energy": "300 nJ/bit"}
    model = {"execution_time": "1 s", "processing_rate": "2 MB/s", "output_ratio": 0.1}
    model |= {"quality": 0.7, "price": 1, "attributes": {"size_mb": 20}}
    model["hardware"] = {"gpu": {"execution_time": "0.25 s", "quality": 0.9}}
    edge = {"slots": 4, "speed": 2, "hardware": "gpu", "price": 3}
    network = {
        "links": [make_link("phone", "edge", 0.05, **radio_link)],
        "clients": ["phone"],
        "eeps": {
            "phone": {"speed": 0.5, "power": {"idle": "0.5 W", "busy": "2.5 W"}},
            "edge": edge | {"power": {"idle": "20 W", "busy": "100 W"}},
        },
        "routing": ["local", "edge"],
    }
    columns = {"size": [1e6] * 2, "work": [2] * 2, "time_to_live": [10] * 2}
    settings = {"workload__content": "client", "feedback__energy_budget": "20 J"}
    return make_trace_scenario(
        [0, 100], columns, network=network, proxylets={"m": model}, **settings
    )


def test_local_and_offloaded_requests_match_analytical_values(offloading_scenario):
    result = SimulationResult(offloading_scenario, [0, 1])
    records = result.records
    assert offloading_scenario.choices == ("m@local", "m@edge")
    assert (list(records.route), list(records.eep)) == (["local", "edge"], ["phone", "edge"])
    assert list(records.execution_s) == [(1 * 2 + 0.5) / 0.5, (0.25 * 2 + 0.5) / 2]
    upload_time, reply_time = 8 / 8 + 0.05, 0.8 / 16 + 0.05
    assert list(records.latency_s) == approx([5, upload_time + 0.5 + reply_time], abs=1e-12)
    assert list(records.energy_j) == approx([5 * 2, 0.5 * 80 / 4 + 8.8e6 * 300e-9], abs=1e-12)
    assert (list(records.quality), list(records.charge)) == ([0.7, 0.9], [1, 4])
    assert list(result.get_eep_totals().energy) == approx([0.5 * 101.65 + 10, 20 * 101.65 + 10])
    assert list(result.feedbacks[-1].slot_times) == approx([5, 0.5])


@pytest.mark.parametrize(
    ("term", "rewards"),
    [("quality", [0.7, 0.9]), ("energy", [1 - 10 / 20, 1 - 12.64 / 20]), ("price", [0.75, 0])],
)
def test_rewards_and_expected_rewards_of_local_and_offloaded_requests(
    offloading_scenario, term, rewards
):
    scenario = load(offloading_scenario, {"feedback.criteria.0.weights": {term: 1}})
    result = SimulationResult(scenario, [0, 1], Sees.EVERYTHING)
    assert list(result.records.reward) == approx(rewards)
    assert result.get_offered("expected_rewards").tolist() == [approx(rewards)] * 2


def test_problem_describes_local_and_offloaded_choices(offloading_scenario):
    problem = Simulation(offloading_scenario).problem
    metafiles = [
        (metafile.name, metafile.proxylet, metafile.route, metafile.quality, metafile.attributes)
        for metafile in problem.metafiles
    ]
    assert metafiles == [
        ("m@local", "m", "local", 0.7, {"size_mb": 20}),
        ("m@edge", "m", "edge", 0.9, {"size_mb": 20}),
    ]
    assert problem.eeps == (("phone", 1, 0.5), ("edge", 4, 2))
    assert "work" not in Simulation(offloading_scenario).offer().values.dtype.names


def test_fixed_learner_falls_back_when_choice_is_unavailable(offloading_scenario):
    def get_selected_eeps(**overrides):
        return list(
            alansim.run(
                load(offloading_scenario, overrides), learner="fixed(choice=m@edge)"
            ).requests.eep
        )

    assert get_selected_eeps() == ["edge", "edge"]
    assert get_selected_eeps(events=[{"time": "50 s", "eep_down": "edge"}]) == ["edge", "phone"]
    with pytest.raises(alansim.InputError, match="Did you mean 'm@edge'"):
        alansim.run(offloading_scenario, learner="fixed(choice=m@egde)")


@pytest.fixture
def run_serverless(make_trace_scenario):
    """Return a runner for types with 1 s execution and 0.5 s start-up, on two slots."""

    def run(times, types=0, columns=None, **eep):
        proxylets = {name: {"execution_time": "1 s", "start_up": "0.5 s"} for name in "abc"}
        eep = {"slots": 2, "keep_alive": "10 s"} | eep
        return SimulationResult(
            make_trace_scenario(times, columns, proxylets=proxylets, network__eeps__edge=eep), types
        )

    return run


def test_instance_expires_keep_alive_after_last_use(run_serverless):
    result = run_serverless([0, 11.4, 22.4])
    assert list(result.records.cold_start) == [True, False, True]
    assert list(result.records.latency_s) == approx([1.5, 1, 1.5])
    assert result.get_eep_totals().instance_time.item() == approx(22.4 + 1.5)
    assert list(run_serverless([0, 1e6], keep_alive=None).records.cold_start) == [True, False]


def test_most_recently_used_instance_is_reused_and_other_expires(run_serverless):
    result = run_serverless([0, 0, 5, 10, 15, 15])
    assert list(result.records.cold_start) == [True, True, False, False, False, True]
    assert result.get_eep_totals().instance_time.item() == approx(11.5 + 16.5 + 1.5)


def test_longest_idle_instance_is_evicted(run_serverless):
    result = run_serverless([0, 2, 4, 6, 8], [0, 1, 2, 1, 0])
    assert list(result.records.cold_start) == [True, True, True, False, True]


def test_instance_start_up_continues_after_request_expires(run_serverless):
    records = run_serverless([0, 0.3], columns={"time_to_live": [0.1, 9]}).records
    assert list(records.end_s) == approx([0.1, 1.5]) and records.cold_start.all()


def test_trace_supplies_work_classes_and_user_fields(tmp_path):
    (file := tmp_path / "t.csv").write_text("t,kind,cost,heat\n0,y,3,-5\n10,x,0.5,40\n20,y,2,7\n")
    trace = {"file": str(file), "time": {"column": "t", "unit": "s"}}
    scenario = make_scenario(
        epochs=None,
        proxylets={"a": {"execution_time": "1 s"}, "b": {"execution_time": "2 s"}},
        workload={
            "trace": trace | {"columns": {"class": "kind", "work": "cost"}},
            "classes": {"y": {"proxylets": ["b"], "size": "7 B"}, "x": {}},
            "fields": {"heat": {"column": "heat"}, "tier": 4},
        },
        encoding={"bits_per_field": 4, "fields": ["heat"]},
    )
    result = SimulationResult(scenario, [1, 0, 1])
    records = result.records
    assert result.get_offered("available").tolist() == [[False, True], [True, True], [False, True]]
    assert (list(records["class"]), list(records.size_bytes)) == (["y", "x", "y"], [7, 0, 7])
    assert (list(records.work), list(records.execution_s)) == ([3, 0.5, 2], [6, 0.5, 4])
    assert (list(records.heat), list(records.tier)) == ([-5, 40, 7], [4, 4, 4])
    assert [request.fields["heat"] for offer in result.offers for request in offer] == [-5, 40, 7]
    assert result.get_offered("bits")[:, 20:].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 0]]


def test_work_and_user_fields_use_independent_random_streams():
    settings = {"epochs": 100, "proxylets__a__execution_time": {"exponential": "0.1 s"}}
    uniform = {"uniform": [0, 1]}
    baseline = simulate_records(make_scenario(**settings))
    extended = simulate_records(
        make_scenario(
            **settings,
            workload__fields={"p": uniform, "q": uniform},
            workload__requests={"work": uniform},
        )
    )
    assert extended.arrival_s.equals(baseline.arrival_s)
    np.testing.assert_allclose(extended.execution_s, baseline.execution_s * extended.work)
    columns = [extended.p, extended.q, extended.work, baseline.execution_s]
    assert np.abs(np.corrcoef(columns) - np.eye(4)).max() < 0.05
    assert all(stats.kstest(column, "uniform").pvalue > 0.001 for column in columns[:3])


@pytest.mark.parametrize(
    ("specification", "expected_distribution"),
    [
        ({"pareto": {"shape": 2.5, "scale": "300 ms"}}, stats.pareto(2.5, scale=0.3)),
        (
            {"quantiles": ["1 s", "2 s", "4 s", "10 s"]},
            stats.rv_histogram(([1, 1, 1], [1, 2, 4, 10]), density=False),
        ),
    ],
)
def test_distributions_match_scipy(specification, expected_distribution):
    distribution, levels = (
        distributions.parse_distribution(units.TIME, specification),
        np.linspace(0, 0.999, 50),
    )
    np.testing.assert_allclose(
        distribution.compute_quantiles(levels), expected_distribution.ppf(levels)
    )
    assert distribution.mean == approx(expected_distribution.mean())


@pytest.mark.parametrize(
    ("dimension", "specification", "value"),
    [
        (units.POWER, "300 mW", 0.3),
        (units.POWER, "2 MW", 2e6),
        (units.POWER, "1.5kW", 1500),
        (units.POWER, "90 J/min", 1.5),
        (units.ENERGY, "150 µJ", 150e-6),
        (units.ENERGY, "2 mWh", 7.2),
        (units.ENERGY_PER_BIT, "300 nJ/bit", 300e-9),
        (units.ENERGY_PER_BIT, "8 J/MB", 1e-6),
        (units.ENERGY_PER_BIT, "0.06 kWh/GB", 27e-6),
    ],
)
def test_power_and_energy_units_are_parsed(dimension, specification, value):
    assert dimension.parse(specification) == value


def test_duration_truncates_periodic_and_poisson_arrivals():
    def get_arrival_times(kind, duration, seed=1):
        return Simulation(
            make_scenario(epochs=None, duration=duration, workload__arrivals=kind), seed=seed
        ).arrivals.times

    assert list(get_arrival_times({"periodic": "100 ms"}, "0.45 s")) == [0, 0.1, 0.2, 0.3, 0.4]
    short_run, long_run = (
        get_arrival_times({"poisson": "1/s"}, duration) for duration in ("1 min", "1 h")
    )
    assert list(short_run) == list(long_run[long_run < 60]) and long_run[-1] < 3600
    assert len(long_run) == approx(3600, abs=4 * 60)
