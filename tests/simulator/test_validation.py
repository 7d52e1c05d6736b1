"""Short versions of benchmarks/model_validation.py."""

from pathlib import Path

import model_validation
import numpy as np
import pandas as pd
import pytest

MEASUREMENTS_PATH = Path(__file__).parents[3] / "shared" / "data" / "aws_lambda_cold_starts.csv"


@pytest.mark.skipif(not MEASUREMENTS_PATH.exists(), reason=f"{MEASUREMENTS_PATH} does not exist")
def test_instance_model_matches_aws_lambda_measurements():
    """Simulate every other experiment for one day."""
    experiments = pd.read_csv(MEASUREMENTS_PATH).iloc[::2]
    simulated = [
        model_validation.simulate_serverless(experiment, 1, seconds=86_400)
        for experiment in experiments.itertuples()
    ]
    cold_start_error, instance_count_error = abs(
        model_validation.compute_relative_errors(experiments, np.array(simulated))
    ).mean(axis=0)
    assert cold_start_error <= 0.15 and instance_count_error <= 0.05


def test_two_choices_matches_theory():
    assert model_validation.compute_two_choices_latency(0.9) == pytest.approx(2.61, abs=0.005)
    mean_time = model_validation.simulate_mean_latency("two-choices", 0.7, 1, requests=20_000)
    assert mean_time == pytest.approx(model_validation.compute_two_choices_latency(0.7), rel=0.05)


def test_stale_reports_make_least_loaded_worse_than_random():
    two_choices_time, random_time, least_loaded_time = (
        model_validation.simulate_mean_latency(rule, 0.9, 1, "10 s", requests=15_000)
        for rule in ("two-choices", "random", "least-loaded")
    )
    assert two_choices_time < random_time < least_loaded_time
