"""Finds the scheduler class that each EEP names."""

import inspect
from typing import cast

from alansim.errors import InputError
from alansim.model.services import Catalogue
from alansim.network.schedulers.base import Scheduler
from alansim.network.schedulers.fixed_slots import FixedSlots
from alansim.plugins import PLUGIN_USAGE_HINT, REGISTERED_PLUGINS, SCHEDULER
from alansim.scenario.layout import require_known_name
from alansim.scenario.scenario import Scenario

SCHEDULERS: dict[str, type[Scheduler]] = {"fixed-slots": FixedSlots}


def get_scheduler_classes(catalogue: Catalogue) -> list[type[Scheduler]]:
    """Return the scheduler class of each EEP."""
    return [
        SCHEDULERS.get(eep.scheduler)
        or cast(type[Scheduler], catalogue.plugins[SCHEDULER][eep.scheduler].function)
        for eep in catalogue.scenario.layout.eeps.values()
    ]


def check_schedulers(scenario: Scenario) -> None:
    """Raise InputError for an unknown or incomplete scheduler, or a key that it would ignore."""
    plugins = scenario.plugins[SCHEDULER]
    known_names = [*SCHEDULERS, *REGISTERED_PLUGINS[SCHEDULER], *plugins]
    for eep_name, eep in scenario.settings.network.eeps.items():
        key, name = ("network", "eeps", eep_name), eep.scheduler
        require_known_name(name, known_names, SCHEDULER, (*key, "scheduler"), PLUGIN_USAGE_HINT)
        if name in SCHEDULERS:
            continue
        if inspect.isabstract(cls := plugins[name].function):
            missing = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
            raise InputError(f"the scheduler {name} must define {missing}.", (*key, "scheduler"))
        if "discipline" in eep.model_fields_set:
            message = f"`discipline` applies to `fixed-slots`, not to {name}. Remove it."
            raise InputError(message, (*key, "discipline"))
