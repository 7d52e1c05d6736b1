"""Time per decision, with updates, of two learners and of Vowpal Wabbit's Python interface.

All get the requests of criteria-switch.yaml (10 types, 25 bits), and the feedback on their
choices. Only the learner calls are timed. For Vowpal Wabbit those are `predict` and `learn`:
writing its examples as text and sampling from its distribution are excluded.
"""

import time
from pathlib import Path

import numpy as np
from measure import compute_ratios, format_interval, print_table

import alansim
from learners import registry

REQUEST_COUNT, ROUND_COUNT = 4000, 5
LEARNERS = "thompson", "snap-drift"
VOWPAL = f"{Path(__file__).with_name('vowpal.py')}:VowpalWabbit"


class TimingProxy:
    """Forwards `method_names` to `target`, and accumulates their wall time in `seconds`."""

    def __init__(self, target, *method_names):
        self.seconds = 0.0
        for name in method_names:
            setattr(self, name, self.wrap_method(getattr(target, name)))

    def wrap_method(self, method):
        def call_method(argument):
            start = time.perf_counter()
            result = method(argument)
            self.seconds += time.perf_counter() - start
            return result

        return call_method


def record_calls(name, epoch_length, decide_every):
    """Run the learner `name`, and return the `Problem` and the calls to the learner."""
    overrides = {"epoch_length": epoch_length, "epochs": REQUEST_COUNT // epoch_length}
    overrides["decide_every"] = decide_every
    overrides["feedback.criteria"] = [{"from_epoch": 1, "weights": {"bandwidth": 1}}]
    simulation = alansim.Simulation(
        alansim.load("criteria-switch", overrides), registry.find(name).sees
    )
    learner, calls = make_learner(name, simulation.problem), []
    while not simulation.done:
        calls.append(("select", requests := simulation.offer()))
        if feedback := simulation.step(learner.select(requests)):
            calls.append(("update", feedback))
            learner.update(feedback)
    return simulation.problem, calls


def make_learner(name, problem):
    return registry.find(name).create_learner(problem, np.random.default_rng(1))


def time_calls(name, problem, calls):
    learner = make_learner(name, problem)
    if name == VOWPAL:
        proxy = learner.workspace = TimingProxy(learner.workspace, "predict", "learn")
    else:
        proxy = learner = TimingProxy(learner, "select", "update")
    for method, argument in calls:
        getattr(learner, method)(argument)
    return proxy.seconds


def main():
    rows = []
    for case in (1, 1), (50, 1), (50, 50):
        recorded = {name: record_calls(name, *case) for name in (*LEARNERS, VOWPAL)}
        rounds = [
            [time_calls(name, *recorded[name]) for name in recorded] for _ in range(ROUND_COUNT)
        ]
        *learner_timings, vowpal_us = np.transpose(rounds) * 1e6 / REQUEST_COUNT
        columns = (
            vowpal_us,
            *(
                column
                for learner_us in learner_timings
                for column in (learner_us, compute_ratios(vowpal_us, learner_us))
            ),
        )
        rows.append([*case, *(format_interval(values, ".1f") for values in columns)])
    header = ["`epoch_length`", "`decide_every`", "Vowpal Wabbit, µs"]
    header += [title for name in LEARNERS for title in (f"{name}, µs", "Ratio")]
    print_table(header, rows)


if __name__ == "__main__":
    main()
