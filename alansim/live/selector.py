"""Embeds a learner in the user's program, which requests choices and reports outcomes."""

import functools
import itertools
import math
import os
import struct
import uuid
import weakref
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from alansim.errors import InputError
from alansim.experiments.arguments import OptionalPath, check_save_path, load_with_learners
from alansim.experiments.columns import OUTCOME_COLUMNS
from alansim.experiments.learner_config import LearnerLike
from alansim.experiments.learner_setup import LearnerPreparer
from alansim.live.driver import COMPLETED, Bits, Driver
from alansim.live.locks import create_fork_safe_lock
from alansim.live.term_validation import check_terms
from alansim.live.validation import check_for_selector
from alansim.plugins import PluginLike
from alansim.scenario.layout import require_known_name
from alansim.schema.conditions import Conditions
from alansim.schema.distributions import Constant
from alansim.simulation.loading import ScenarioLike
from alansim.workload.encoder import Encoder
from alansim.workload.population import Population, get_field_distribution, get_request_classes
from learners import FIELDS, Outcome
from learners.arrays import Flags, Indices
from learners.parameters import format_suggestion

_OUTCOME_CODES: dict[Any, int] = {
    name: outcome_code for outcome_code, name in enumerate(OUTCOME_COLUMNS)
}
_CACHE_SIZE = 4096
_FIELD_VALUES_HINT = "Pass a field of this name in a mapping, as the first argument of `choose`."
_FIELD_BOUNDS = {
    **dict.fromkeys(("bandwidth", "time_to_live", "size"), (0.0, 1e18)),
    **dict.fromkeys(("loss", "guarantee"), (0.0, 1.0)),
}


class _SelectionFields(NamedTuple):
    name: str
    proxylet: str
    route: str
    id: int
    time: float


@dataclass(eq=False)
class _Origin:
    """The selector and the process that created a selection.

    Selections share one instance, except that one with no deadline has a copy. A weak reference to
    the copy detects when that selection has been garbage collected.
    """

    selector_id: int
    process_id: int


class Selection(_SelectionFields):
    """The result of `Selector.choose`. Send the request to `name`, and pass this to `report`.

    `name` is the `proxylet` type, or `TYPE@ROUTE` if the scenario has several routes. `id` counts
    the selector's requests from 0, and `time` is the seconds since the selector was created.
    """

    _origin: _Origin | None = None


class _RequestContext(NamedTuple):
    """Cached values derived from a request's client, class and allowed choices."""

    client: int
    request_class: int
    clients: Indices
    available: Flags
    eeps: Indices
    available_choices: frozenset[int]
    default_row: list[float | None]
    invalid_defaults: dict[str, float | None]
    """The fields that `choose` must get, because their defaults are None or out of bounds."""


class Selector:
    """Lets a learner choose the service for each request of an application.

    Call `choose` when a request arrives, and `report` when it ends. Both may be called from any
    thread or coroutine. The selector sends no requests.

    The scenario defines the choices, the slots, the encoding, the reward and `epoch_length`. Its
    arrivals and events are ignored. The learner is updated once per epoch, inside `choose`. An
    unreported request expires after its time to live. If it has none, it expires once it is 60 s
    old and the program holds no reference to its `Selection`.

    In a forked child, the learner restarts from its `state` with an independent random stream.

    Args:
        scenario: A YAML file, a bundled name, a mapping with a file's keys, or a `Scenario`.
        learner: A learner's name, specification or class. Defaults to the scenario's.
        seed: Overrides the scenario's seed.
        set: Scenario overrides by dotted key.
        plugins: Python files or decorated functions that define the scenario's plugins.
        load_learner: A saved learner to start from.
        frozen: Whether to disable learning.

    Raises:
        InputError: The scenario or an argument is invalid, the learner needs labels or the oracle,
            or a reward term reads a column that is not measured.

    Examples:
        >>> with Selector("bandwidth", "random") as selector:
        ...     selector.in_flight_count
        0
    """

    def __init__(
        self,
        scenario: ScenarioLike,
        learner: LearnerLike | None = None,
        *,
        seed: int | None = None,
        set: Mapping[str, Any] | None = None,
        plugins: Sequence[PluginLike] = (),
        load_learner: OptionalPath = None,
        frozen: bool = False,
    ) -> None:
        overrides = {**(set or {}), **({} if seed is None else {"seed": seed}), "decide_every": 1}
        loaded, [spec] = load_with_learners(
            scenario, [learner], overrides, plugins, load_learner, frozen
        )
        check_for_selector(loaded, spec)
        setup, settings = (
            LearnerPreparer().build_setup(loaded, spec, Encoder.from_scenario(loaded)),
            loaded.settings,
        )
        self._scenario, self._encoder = loaded, setup.encoder
        self._selector_id, self._lock = uuid.uuid4().int, create_fork_safe_lock()
        self._start_driver(driver := Driver(setup))
        self._required_columns = check_terms(driver.create_examples(), ("execution_s", "class"))
        self._dtype = Population(settings.workload, 0).dtype
        fields = self._dtype.names or ()
        self._pack_row = struct.Struct(f"{len(fields)}d").pack
        self._edges = [self._encoder.edges.get(name, ()) for name in fields]
        self._field_bounds = {
            name: (index, *_FIELD_BOUNDS.get(name, (-1e18, 1e18)))
            for index, name in enumerate(fields)
        }
        """Each field's index in a row, its minimum and its maximum."""
        pairs = itertools.product(loaded.types, loaded.routes)
        self._choice_names = [
            (name, *pair) for name, pair in zip(loaded.choices, pairs, strict=True)
        ]
        self._needs_bandwidth = bool(driver.term_names & {"bandwidth", "fit"})
        term_by_field = {"bandwidth": "fit", "time_to_live": "latency"}
        self._nullable_fields = {
            field for field, term in term_by_field.items() if term not in driver.term_names
        }
        """The fields that may be NaN, for no limit."""
        self._get_context = functools.lru_cache(_CACHE_SIZE)(self._build_context)
        self._get_bits = functools.lru_cache(_CACHE_SIZE)(self._encode_bands)

    @property
    def choices(self) -> tuple[str, ...]:
        """The names that `choose` can return."""
        return self._scenario.choices

    @property
    def in_flight_count(self) -> int:
        """The number of selections that have been neither reported nor expired."""
        return len(self._driver.in_flight)

    @property
    def performance(self) -> float:
        """The mean reward of the most recently scored requests, or NaN if there are none."""
        return self._driver.performance

    def choose(
        self,
        field_values: Mapping[str, float] | None = None,
        /,
        *,
        client: str | None = None,
        request_class: str | None = None,
        available: Collection[str] | None = None,
        **fields: float,
    ) -> Selection:
        """Choose a service for one request, and record the request as in flight.

        Args:
            field_values: Fields by name, for those named `available` or `request_class`.
            client: The client's node. Defaults to the scenario's first client.
            request_class: The request's class, which determines the types that can serve it.
            available: The names of the allowed choices. Defaults to all choices.
            **fields: `size` in bytes, `time_to_live` in seconds, `bandwidth` in bit/s, `loss` and
                `guarantee` as fractions, and any of `workload.fields`. A field that is constant
                in the scenario may be omitted.

        Returns:
            The selection. Send the request to its `name`, and then pass it to `report`.

        Raises:
            InputError: A name or a value is invalid, or a field is missing.
            RunError: The learner failed.

        Examples:
            >>> selector = Selector("bandwidth", "random")
            >>> fields = {"bandwidth": 1e6, "time_to_live": 60, "loss": 0, "guarantee": 0}
            >>> selection = selector.choose(size=2000, **fields)
            >>> selection.name in selector.choices
            True
        """
        if available is not None and not isinstance(available, Iterable):
            raise InputError(
                f"must be choice names, got {available!r}. {_FIELD_VALUES_HINT}", ("available",)
            )
        if request_class is not None and not isinstance(request_class, str):
            raise InputError(
                f"must be a class name, got {request_class!r}. {_FIELD_VALUES_HINT}",
                ("request_class",),
            )
        context = self._get_context(
            client, request_class, available if available is None else (*available,)
        )
        if field_values:
            fields = {**field_values, **fields}
        row = self._build_row(context, fields)
        values = np.frombuffer(self._pack_row(*row), self._dtype)  # Read-only.
        bits, bit_vector = self._get_bits(*map(bisect_left, self._edges, row, strict=False))
        with self._lock:
            if self._origin.process_id != os.getpid():
                self._restart_after_fork()
            driver, now = self._driver, perf_counter() - self._start_time
            if driver.sent_count == self._epoch_end:
                self._epoch_end += self._scenario.settings.epoch_length
                driver.end_epoch(now, self._awaited_origins)
            [choice] = driver.select(
                now,
                bits,
                values,
                context.clients,
                context.available,
                context.eeps,
                context.available_choices,
            )
            deadline = driver.start_request(
                now, choice, bit_vector, row, context.client, context.request_class
            )
            selection = tuple.__new__(
                Selection, (*self._choice_names[choice], driver.sent_count - 1, now)
            )
            if deadline < math.inf:
                selection._origin = self._origin
            else:
                origin = _Origin(self._selector_id, self._origin.process_id)
                selection._origin = self._awaited_origins[selection.id] = origin
            return selection

    def report(
        self,
        selection: Selection,
        outcome: str | Outcome = "completed",
        *,
        latency: float | None = None,
        execution: float | None = None,
        bandwidth: float | None = None,
    ) -> bool:
        """Record the outcome of a request. If it exceeded its time to live, it counts as expired.

        Args:
            selection: The value that `choose` returned for the request.
            outcome: "completed", "rejected", "expired" or "failed", or "lost" for a failure that
                does not depend on the choice.
            latency: The latency in seconds. Defaults to the time since `choose`.
            execution: The slot time in seconds, if the service reports it. Defaults to an estimate
                from the scenario's `slots` and the order of the replies.
            bandwidth: The reply's rate in bit/s. The terms `bandwidth` and `fit` require it.

        Returns:
            True if the outcome was recorded. False if the request was already reported or expired,
            or was chosen in another process.

        Raises:
            InputError: An argument is invalid, or `selection` is from another selector.

        Examples:
            >>> selector = Selector("bandwidth", "random")
            >>> fields = {"bandwidth": 1e6, "time_to_live": 60, "loss": 0, "guarantee": 0}
            >>> selection = selector.choose(size=2000, **fields)
            >>> selector.report(selection, latency=0.1, bandwidth=2e6)
            True
            >>> selector.report(selection, "failed")
            False
        """
        origin = selection._origin if isinstance(selection, Selection) else None
        if origin is None or origin.selector_id != self._selector_id:
            raise InputError(
                f"`selection` is not from this selector's `choose`, got {selection!r}."
            )
        name = outcome.name.lower() if type(outcome) is Outcome else outcome
        if (outcome_code := _OUTCOME_CODES.get(name)) is None:
            raise InputError(
                f"unknown outcome {outcome!r}. {format_suggestion(str(outcome), OUTCOME_COLUMNS)}"
            )
        if not ((latency or 0) >= 0 and (bandwidth or 0) >= 0 and 0 <= (execution or 0) < math.inf):
            raise InputError(
                "latency and bandwidth must be >= 0, and execution must be finite and >= 0, "
                f"got {latency=}, {bandwidth=}, {execution=}."
            )
        if bandwidth is None:
            if self._needs_bandwidth and outcome_code == COMPLETED:
                raise InputError(
                    "the reward requires `bandwidth` for a completed request, got None."
                )
            bandwidth = math.nan
        if execution is None:
            if "execution_s" in self._required_columns and outcome_code == COMPLETED:
                raise InputError(
                    "a reward term reads `execution_s`, so `execution` is required, got None."
                )
            execution = math.nan
        with self._lock:
            if origin.process_id != os.getpid():
                return False
            end_time = (
                perf_counter() - self._start_time if latency is None else selection.time + latency
            )
            return self._driver.end_request(
                selection.id, outcome_code, end_time, bandwidth, execution
            )

    def save(self, file: str | Path) -> None:
        """Write the learner to a file that `load_learner` accepts, here or in a simulation.

        Args:
            file: The path of a new file.

        Raises:
            InputError: `file` exists, or the learner has no state to save.
            RunError: The learner failed.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     Selector("bandwidth", "epsilon-greedy").save(f"{directory}/learner.safetensors")
        """
        check_save_path(self._driver.setup.spec, path := Path(file).expanduser(), None)
        with self._lock:
            saved = self._driver.export_learner()
        saved.write(path)

    def close(self) -> None:
        """Release the learner's resources. Leaving a `with` block calls this.

        Raises:
            RunError: The learner failed.

        Examples:
            >>> Selector("bandwidth", "random").close()
        """
        with self._lock:
            self._driver.agent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _start_driver(self, driver: Driver) -> None:
        self._driver, self._start_time = driver, perf_counter()
        self._origin = _Origin(self._selector_id, os.getpid())
        self._epoch_end = self._scenario.settings.epoch_length
        self._awaited_origins = weakref.WeakValueDictionary[int, _Origin]()
        """By id, the requests with no time to live whose `Selection` is still referenced."""

    def _restart_after_fork(self) -> None:
        """Discard the parent's in-flight requests and its pregenerated random numbers."""
        setup = self._driver.setup
        setup = replace(setup, state=self._driver.export_learner().state or setup.state)
        self._start_driver(Driver(setup, warm_up=False, stream_index=os.getpid()))

    def _build_row(self, context: _RequestContext, fields: dict[str, Any]) -> list[float]:
        """Return the values of all fields, from `fields` and the defaults in `context`."""
        for name in fields:
            if name not in self._field_bounds:
                require_known_name(name, self._field_bounds, "field", ())
        row: list[Any] = [*context.default_row]
        fields = context.invalid_defaults | fields
        for name in fields:
            index, minimum, maximum = self._field_bounds[name]
            try:
                value = float(fields[name])
            except TypeError, ValueError:
                message = f"must be a number, got {fields[name]!r}"
                if fields[name] is None:
                    message = "is required, because it varies in the scenario"
                hint = "Pass a number to `choose`."
                if name in ("available", "request_class"):
                    hint = _FIELD_VALUES_HINT
                elif name in FIELDS and self._scenario.settings.workload.classes:
                    hint = "Pass a number to `choose`, or a `request_class` with a constant value."
                raise InputError(f"{message}. {hint}", (name,)) from None
            if not (minimum <= value <= maximum or self._is_valid_field(name, value)):
                raise InputError(
                    f"must be from {minimum:g} to {maximum:g}, got {value!r}.", (name,)
                )
            row[index] = value
        return row

    def _encode_bands(self, *bands: int) -> tuple[Bits, Bits]:
        """Return the bits for fields in `bands`, as a 1 × n_bits matrix and as a vector."""
        upper_edges = [
            (*edges, math.inf)[band] for edges, band in zip(self._edges, bands, strict=True)
        ]
        bits = self._encoder.encode(np.array([tuple(upper_edges)], self._dtype))
        bits.flags.writeable = False
        return bits, bits[0]

    def _build_context(
        self, client: str | None, request_class: str | None, allowed_names: tuple[str, ...] | None
    ) -> _RequestContext:
        scenario, driver, workload = self._scenario, self._driver, self._scenario.settings.workload
        classes = get_request_classes(workload)
        if client is not None:
            require_known_name(client, scenario.layout.clients, "client", ())
        if request_class is not None:
            require_known_name(request_class, workload.classes, "class", ())
        elif not driver.choices.allowed.all():
            raise InputError("not every type serves every class, so `request_class` is required.")
        elif len(classes) > 1 and "class" in self._required_columns:
            raise InputError("a reward term reads `class`, so `request_class` is required.")
        client_index = 0 if client is None else scenario.layout.clients.index(client)
        class_index = -1 if len(classes) > 1 else 0
        if request_class is not None:
            class_index = list(classes).index(request_class)
        clients = np.array([client_index])
        routes = driver.network.default_eeps[clients] >= 0
        available = driver.choices.get_availability_mask(
            Conditions(), np.array([class_index]), routes
        )
        if allowed_names is not None:
            for name in allowed_names:
                require_known_name(name, scenario.choices, "choice", ("available",))
            available = available & np.isin(scenario.choices, allowed_names)
            if not available.any():
                raise InputError(
                    f"no choice in {allowed_names!r} can serve the request.", ("available",)
                )
        clients.flags.writeable = available.flags.writeable = False

        class_configs = classes.values() if request_class is None else [classes[request_class]]
        defaults: dict[str, float | None] = {}
        for name in self._dtype.names or ():
            distributions = [
                get_field_distribution(workload, class_config, name)
                if name in FIELDS
                else workload.fields[name]
                for class_config in class_configs
            ]
            is_traced = scenario.trace and name in scenario.trace.fields
            constants = [
                distribution.value
                for distribution in distributions
                if isinstance(distribution, Constant)
            ]
            # `np.unique` treats all NaNs, which mean no limit, as equal.
            is_constant = (
                not is_traced
                and len(constants) == len(distributions)
                and len(np.unique(constants)) == 1
            )
            defaults[name] = float(constants[0]) if is_constant else None

        invalid_defaults = {
            name: value for name, value in defaults.items() if not self._is_valid_field(name, value)
        }
        return _RequestContext(
            client_index,
            class_index,
            clients,
            available,
            driver.get_eeps(clients),
            frozenset(np.flatnonzero(available).tolist()),
            list(defaults.values()),
            invalid_defaults,
        )

    def _is_valid_field(self, name: str, value: float | None) -> bool:
        if value is None:
            return False
        _, minimum, maximum = self._field_bounds[name]
        return minimum <= value <= maximum or (math.isnan(value) and name in self._nullable_fields)
