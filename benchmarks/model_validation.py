"""Validate the model against AWS Lambda measurements and load-balancing theory.

    python benchmarks/model_validation.py lambda EXPERIMENTS.csv [--figure FILE.png]
    python benchmarks/model_validation.py balancing

The experiments are those of the SimFaaS project, https://github.com/pacslab/simfaas.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from measure import format_interval, print_table

from alansim import Simulation, load
from alansim.network.eep import EEP_TOTALS
from learners.support.palette import OKABE_ITO

EPOCH_LENGTH = 1000
SERVER_COUNT = 100
LAMBDA_DURATION_S = 4 * 86_400
INSTANCE_TIME_INDEX, COLD_STARTS_INDEX = (
    EEP_TOTALS.index("instance_time"),
    EEP_TOTALS.index("cold_starts"),
)


def issue_requests(simulation: Simulation, max_count: float = math.inf) -> None:
    """Select choice 0 until `max_count` requests have been issued or the run ends."""
    while not simulation.done and simulation.issued_count < max_count:
        simulation.step(np.zeros(len(simulation.offer()), int))


def simulate_serverless(
    experiment: Any, seed: int, is_exponential: bool = True, seconds: float = LAMBDA_DURATION_S
) -> tuple[float, float]:
    """Return the cold start fraction and the mean instance count, after one warm-up epoch."""
    warm_time = f"{experiment.ServiceTimeWarm} ms"
    function_config = {
        "execution_time": {"exponential": warm_time} if is_exponential else warm_time,
        "start_up": f"{experiment.ServiceTimeCold - experiment.ServiceTimeWarm} ms",
    }
    overrides = {
        "epochs": 1 + max(math.ceil(experiment.ArrivalRate * seconds / EPOCH_LENGTH), 10),
        "epoch_length": EPOCH_LENGTH,
        "decide_every": EPOCH_LENGTH,
        "proxylets.function": function_config,
        "network.eeps.region.keep_alive": f"{experiment.IdleMinutesBeforeKill} min",
        "workload.arrivals.poisson": f"{experiment.ArrivalRate}/s",
    }
    simulation = Simulation(load("serverless", overrides), seed=seed)
    issue_requests(simulation, EPOCH_LENGTH)
    start_time, initial_totals = simulation.time, simulation.network.get_eep_totals(simulation.time)
    issue_requests(simulation)
    increments = np.subtract(simulation.network.get_eep_totals(simulation.time), initial_totals)
    request_count, elapsed = simulation.issued_count - EPOCH_LENGTH, simulation.time - start_time
    return increments[COLD_STARTS_INDEX] / request_count, increments[INSTANCE_TIME_INDEX] / elapsed


def compute_relative_errors(experiments: pd.DataFrame, simulated: np.ndarray) -> np.ndarray:
    """Return relative errors. `simulated` ends in experiments × (cold starts, instances)."""
    return simulated / experiments[["ColdStartProbability", "AverageInstanceCount"]].to_numpy() - 1


def compare_with_lambda(file: Path, seeds: range, figure_path: Path | None) -> None:
    experiments, rows = pd.read_csv(file), []
    for is_exponential, name in ((True, "Exponential"), (False, "Constant")):
        simulated = np.array(
            [
                [
                    simulate_serverless(experiment, seed, is_exponential)
                    for experiment in experiments.itertuples()
                ]
                for seed in seeds
            ]
        )
        percent_errors = 100 * compute_relative_errors(experiments, simulated)
        for column, metric in enumerate(("Cold starts", "Instances")):
            metric_errors = percent_errors[..., column]
            mean, bias = (
                format_interval(values.mean(axis=1), ".1f")
                for values in (abs(metric_errors), metric_errors)
            )
            rows.append([name, metric, mean, bias, f"{abs(metric_errors.mean(axis=0)).max():.0f}"])
        if figure_path and is_exponential:
            plot_comparison(experiments, simulated.mean(axis=0)).savefig(figure_path, dpi=130)
    header = ["Execution times", "Measure", "Mean error, %", "Mean signed error, %", "Worst, %"]
    print_table(header, rows)


def plot_comparison(experiments: pd.DataFrame, simulated: np.ndarray) -> Figure:
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    left, right = figure.subplots(1, 2)
    rates, marker_style = experiments.ArrivalRate, {"fmt": "o", "color": "black", "markersize": 3.5}
    cold_start_percent, half_widths = (
        100 * experiments.ColdStartProbability,
        196 * experiments.ColdStartProbabilitySE,
    )
    left.errorbar(
        rates,
        cold_start_percent,
        half_widths,
        elinewidth=1,
        label="AWS Lambda, ± 1.96 SE",
        **marker_style,
    )
    right.errorbar(rates, experiments.AverageInstanceCount, label="AWS Lambda", **marker_style)
    for axes, values in ((left, 100 * simulated[:, 0]), (right, simulated[:, 1])):
        axes.plot(rates, values, color=OKABE_ITO[0], label="alansim, nothing fitted")
        axes.set(xscale="log", xlabel="Requests per second")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    left.set(yscale="log", ylabel="Cold starts (% of requests)", ylim=(0.1, None))
    left.yaxis.set_major_formatter("{x:g}")
    right.set(ylabel="Mean number of instances", ylim=(0, None))
    attribution = (
        "Measurements: Mahmoudi and Khazaei's SimFaaS project, github.com/pacslab/simfaas (MIT)"
    )
    figure.supxlabel(attribution, fontsize=8, color="dimgray")
    return figure


def simulate_mean_latency(
    rule: str,
    offered_load: float,
    seed: int,
    report_interval: str | None = None,
    requests: int = 200_000,
) -> float:
    """Return the mean latency for a mean service time of 1 s. The first quarter is a warm-up."""
    server_names = [f"server-{i}" for i in range(SERVER_COUNT)]
    scenario = {
        "epochs": requests // EPOCH_LENGTH,
        "epoch_length": EPOCH_LENGTH,
        "decide_every": EPOCH_LENGTH,
        "network": {
            "links": [{"ends": ["balancer", name]} for name in server_names],
            "clients": ["balancer"],
            "eeps": {name: {} for name in server_names},
            "routing": rule,
            "load_reports": report_interval,
        },
        "proxylets": {"job": {"execution_time": {"exponential": "1 s"}}},
        "workload": {"arrivals": {"poisson": f"{offered_load * SERVER_COUNT}/s"}},
        "feedback": {"criteria": [{"weights": {"short_execution": 1}}]},
    }
    latencies: list[np.ndarray] = []
    issue_requests(
        Simulation(scenario, seed=seed, sink=lambda rows: latencies.append(rows["latency_s"]))
    )
    return float(np.concatenate(latencies)[requests // 4 :].mean())


def compute_two_choices_latency(offered_load: float) -> float:
    """Return the mean latency in the limit of infinitely many servers."""
    return sum(offered_load ** (2**i - 2) for i in range(1, 20))


def compare_with_balancing_theory(seeds: range) -> None:
    cases = [
        ("two-choices", offered_load, None, compute_two_choices_latency(offered_load))
        for offered_load in (0.7, 0.9)
    ]
    cases += [("two-choices", 0.9, "10 s", None), ("random", 0.9, "10 s", 1 / (1 - 0.9))]
    cases += [("least-loaded", 0.9, "10 s", None)]
    rows = []
    for rule, offered_load, report_interval, theoretical_latency in cases:
        latencies = np.array(
            [simulate_mean_latency(rule, offered_load, seed, report_interval) for seed in seeds]
        )
        theory_cells = (
            [
                f"{theoretical_latency:.2f}",
                format_interval(100 * (latencies / theoretical_latency - 1), ".1f"),
            ]
            if theoretical_latency
            else [""] * 2
        )
        report_label = f"Every {report_interval}" if report_interval else "Fresh"
        rows.append(
            [
                f"`{rule}`",
                offered_load,
                report_label,
                format_interval(latencies, ".2f"),
                *theory_cells,
            ]
        )
    print_table(["Rule", "Load", "Reports", "Mean time, s", "Theory, s", "Difference, %"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["lambda", "balancing"])
    parser.add_argument("experiments", type=Path, nargs="?")
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.check == "balancing":
        compare_with_balancing_theory(range(1, arguments.seeds + 1))
    elif arguments.experiments:
        compare_with_lambda(arguments.experiments, range(1, arguments.seeds + 1), arguments.figure)
    else:
        parser.error("check `lambda` requires the argument `experiments`, a CSV file")
