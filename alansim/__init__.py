"""Simulate the ALAN active network and compare the learners that select its proxylets."""

import importlib.util
from pathlib import Path

from alansim.version import __version__ as __version__
lazy from alansim.api import compare, load_results, run, sweep
lazy from alansim.errors import InputError, RunError
lazy from alansim.live.profiler import profile
lazy from alansim.live.run import run_live
lazy from alansim.live.selector import Selector
lazy from alansim.network.schedulers.base import Scheduler
lazy from alansim.plugins import process, reward_term, routing_rule
lazy from alansim.report.prediction import Prediction
lazy from alansim.report.results import Results
lazy from alansim.report.suite import Suite
lazy from alansim.scenario.scenario import Scenario
lazy from alansim.simulation.loading import load
lazy from alansim.simulation.simulation import Simulation

_learners_origin = getattr(importlib.util.find_spec("learners"), "origin", None)
if _learners_origin and not Path(_learners_origin).parent.parent.samefile(
    Path(__file__).parents[1]
):
    raise ImportError(f"{_learners_origin} shadows alansim's package `learners`. Rename it.")

__all__ = [
    "InputError",
    "Prediction",
    "Results",
    "RunError",
    "Scenario",
    "Scheduler",
    "Selector",
    "Simulation",
    "Suite",
    "compare",
    "load",
    "load_results",
    "process",
    "profile",
    "reward_term",
    "routing_rule",
    "run",
    "run_live",
    "sweep",
]


def __dir__() -> list[str]:
    return __all__
