"""The interface through which user-defined SimPy processes read and modify the network."""

import inspect
import operator
from collections.abc import Generator, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import simpy
from simpy.events import NORMAL, EventPriority

from alansim.clock import PROCESS, Schedule, Timer
from alansim.network.eep import Eep
from alansim.network.lifecycle import RequestLifecycle
from alansim.plugins import Plugin

_MAX_SLOTS = 10**9


class EepControl:
    """The current state of an EEP, regardless of `load_reports`. Only `slots` is writable."""

    __slots__ = ("_eep", "_env")

    def __init__(self, eep: Eep, env: ProcessEnvironment) -> None:
        self._eep, self._env = eep, env

    @property
    def name(self) -> str:
        return self._eep.name

    @property
    def speed(self) -> float:
        return self._eep.speed

    @property
    def load(self) -> int:
        """The number of running and waiting requests."""
        return self._eep.scheduler.get_load()

    @property
    def waiting(self) -> int:
        """The number of waiting requests."""
        return self._eep.waiting_count

    @property
    def slots(self) -> int:
        """The slot count. Added slots are used immediately, and removal does not pre-empt."""
        return self._eep.slots

    @slots.setter
    def slots(self, slots: int) -> None:
        if not 1 <= (slots := operator.index(slots)) <= _MAX_SLOTS:
            raise ValueError(f"slots must be from 1 to {_MAX_SLOTS:,}, got {slots}.")
        self._eep.resize(slots, self._env.network_time)


class NetworkControl(NamedTuple):
    """The `network` argument of a process."""

    eeps: Mapping[str, EepControl]


class ProcessEnvironment(simpy.Environment):
    """The environment of user-defined processes, stepped by the network's environment.

    The network's `now` is rounded to a tick. This environment's `now` is not, as in standard SimPy.
    """

    def __init__(self, schedule_timer: Schedule) -> None:
        super().__init__()
        self._schedule_timer = schedule_timer
        self.network_time = 0.0
        """`now`, without the rounding errors that accumulate over many timeouts."""

    def schedule(
        self, event: simpy.Event, priority: EventPriority = NORMAL, delay: float = 0
    ) -> None:
        super().schedule(event, priority, delay)
        self._schedule_timer(self.network_time + delay, Timer(), self._on_timer, PROCESS)

    def _on_timer(self, timer: Timer) -> None:
        self.network_time = timer.due_time
        self.step()


def start_processes(plugins: Iterable[Plugin], lifecycle: RequestLifecycle) -> None:
    """Call each plugin's function, and start the generator that it returns at 0 s."""
    env = ProcessEnvironment(lifecycle.schedule)
    eeps = MappingProxyType({eep.name: EepControl(eep, env) for eep in lifecycle.eeps})
    for plugin in plugins:
        generator = plugin(env, NetworkControl(eeps))
        if not inspect.isgenerator(generator):
            message = (
                f"must be a generator that yields SimPy events, but returned {generator!r:.60}."
            )
            raise plugin.make_result_error(message)
        env.process(_attribute_errors(generator, plugin))


def _attribute_errors(generator: Iterable[Any], plugin: Plugin) -> Generator[Any, Any]:
    try:
        yield from generator
    except (Exception, SystemExit) as error:
        raise plugin.wrap_exception(error) from error
