"""A suite: a comparison on several scenarios, with a subdirectory for each study."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from alansim.errors import InputError
from alansim.experiments import provenance
from alansim.experiments.plan import StudyPlan
from alansim.experiments.store import DirectoryStore, Store
from alansim.experiments.sweep import PLAN_FILE, check_resumable
from alansim.scenario import bundled
from alansim.simulation.loading import ScenarioLike, load

SUITE_KIND = "suite"
ALL_SCENARIOS = "all"
"""Selects the bundled scenarios on which learners can be compared."""

_BENCHMARK_SCENARIOS = {"reference-job"}


def is_suite(argument: object) -> bool:
    return _is_all(argument) or (isinstance(argument, Sequence) and not isinstance(argument, str))


def expand_scenarios(argument: Any) -> list[ScenarioLike]:
    """Return the scenarios in `argument`, with "all" expanded to the bundled scenarios."""
    scenarios: list[ScenarioLike] = []
    for scenario in [argument] if isinstance(argument, str) else argument:
        scenarios += _list_comparable_scenarios() if _is_all(scenario) else [scenario]
    if not scenarios:
        raise InputError("the list of scenarios must not be empty.")
    for index, scenario in enumerate(scenarios):
        if isinstance(scenario, str | Path) and scenario in scenarios[:index]:
            raise InputError(f"the scenario {scenario} is listed twice. Remove one.")
    return scenarios


def make_directory_names(plans: Iterable[StudyPlan]) -> list[str]:
    """Return each scenario's name, with a numeric suffix if it is a duplicate."""
    names: dict[str, str] = {}
    for name in (plan.base_scenario.name for plan in plans):
        candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        unique_name = next(
            candidate for candidate in candidates if candidate.casefold() not in names
        )
        names[unique_name.casefold()] = unique_name
    return list(names.values())


@contextlib.contextmanager
def open_suite(
    store: Store, plans: Mapping[str, StudyPlan], command: str, resume: bool
) -> Iterator[None]:
    """Lock `store` while the studies run, and write the suite's provenance afterwards."""
    fingerprint: dict[str, Any] = {"the list of scenarios": list(plans)}
    for name, plan in plans.items():
        fingerprint |= {
            f"{label} ({name})": digest for label, digest in plan.compute_fingerprint().items()
        }
    with store.acquire_lock():
        is_resuming = check_resumable(store, fingerprint, resume)
        if isinstance(store, DirectoryStore):  # These files are stale once failed runs are retried.
            store.remove(provenance.PROVENANCE_FILE, "shares.csv", "shares.png")
        store.write_json(
            PLAN_FILE, {"format": provenance.FORMAT_VERSION, "fingerprint": fingerprint}
        )
        try:
            yield
        except InputError:
            if isinstance(store, DirectoryStore) and not (
                is_resuming or any(store.path.glob("*/*"))
            ):
                store.remove(PLAN_FILE)  # No run has started, so the directory can be reused.
            raise
        suite_provenance = {"kind": SUITE_KIND, "scenarios": list(plans), "command": command}
        store.write_json(
            provenance.PROVENANCE_FILE, {"format": provenance.FORMAT_VERSION} | suite_provenance
        )


def _is_all(argument: object) -> bool:
    return (
        isinstance(argument, str)
        and argument == ALL_SCENARIOS
        and not Path(ALL_SCENARIOS).is_file()
    )


def _list_comparable_scenarios() -> list[str]:
    names = (name for name in bundled.list_names() if name not in _BENCHMARK_SCENARIOS)
    return [name for name in names if len(load(name).choices) > 1]
