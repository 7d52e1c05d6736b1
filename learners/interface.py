"""The `Learner` base class, and the data that it receives."""

from __future__ import annotations

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

FIELDS = ("bandwidth", "time_to_live", "size", "loss", "guarantee")
"""A request's fields, in the order of their bits."""

State = dict[str, Any]
"""A learner's state: NumPy arrays and JSON-serializable values, by key."""


class Sees(enum.Enum):
    """A learner's feedback level. Set one as the class attribute `sees`.

    With NOTHING, `update` is never called. PERFORMANCE gives the mean reward of the requests that
    ended. REWARDS adds each one's reward, outcome and latency, and LABELS adds instead the
    oracle's choice for a few. EVERYTHING gives `Requests.expected_rewards`, for references.
    """

    NOTHING = "nothing"
    PERFORMANCE = "performance"
    REWARDS = "rewards"
    LABELS = "labels"
    EVERYTHING = "everything"


class Outcome(enum.IntEnum):
    """How a request ended. `Feedback.outcomes` holds these as integers.

    COMPLETED: its reply arrived in time. REJECTED: the queue was full. EXPIRED: its time to live
    ran out. LOST: a link dropped its reply. FAILED: an outage stopped it.
    """

    COMPLETED = 0
    REJECTED = 1
    EXPIRED = 2
    LOST = 3
    FAILED = 4


@dataclass(frozen=True)
class Metafile:
    """The advertised properties of one choice, which may be inaccurate.

    Units are bit/s, s and bytes.

    Times are means, at a speed and a `work` of 1.

    Attributes:
        name: The type's name, or `TYPE@ROUTE` if there are several routes.
        bandwidth: The rate at which it delivers its reply.
        execution_time: Its execution time for each request.
        code_size: The bytes that a cold start fetches.
        output_ratio: The reply's size ÷ the request's.
        loss: The share of its output that it drops.
        price: The charge for a completed request.
        quality: The quality of its output, from 0 to 1, or NaN if unspecified.
        processing_rate: In bit/s. It runs for a further 8 × the request's size ÷ this.
        start_up: The start-up time of a new instance.
        attributes: Custom numeric attributes, by name.
        proxylet: The name of its type.
        route: The routing rule or the EEP that decides where a request runs.
    """

    name: str
    bandwidth: float = math.inf
    execution_time: float = 0.0
    code_size: float = 0.0
    output_ratio: float = 1.0
    loss: float = 0.0
    price: float = 0.0
    quality: float = math.nan
    processing_rate: float = math.inf
    start_up: float = 0.0
    attributes: Mapping[str, float] = field(default_factory=dict, hash=False)
    proxylet: str = ""
    route: str = ""

    def __eq__(self, other: object) -> bool:
        # A dataclass compares field by field, and would find a quality of NaN unequal to itself.
        return isinstance(other, Metafile) and vars(self) == vars(other)


class EepSpec(NamedTuple):
    """An EEP's `name`, its number of `slots`, and the `speed` that divides execution times."""

    name: str
    slots: int
    speed: float


class LinkSpec(NamedTuple):
    """One direction of a link: its `ends`, its `delay` in seconds and its `bandwidth` in bit/s."""

    ends: tuple[str, str]
    delay: float
    bandwidth: float


class Paths(NamedTuple):
    """The links that carry a request's bytes, as configured in the scenario, before any event.

    The `upload` goes from the client to the EEP, and the `reply` back. The `content` and the
    `code` come to the EEP from their servers. A path that the scenario does not use is empty.
    """

    upload: tuple[LinkSpec, ...]
    reply: tuple[LinkSpec, ...]
    content: tuple[LinkSpec, ...]
    code: tuple[LinkSpec, ...]


class PracticeTasks(Protocol):
    """Training tasks that resemble the scenario without revealing its optimal choices."""

    @property
    def fingerprint(self) -> str:
        """A digest of every input that determines the tasks."""

    def sample(
        self, rng: np.random.Generator, n_tasks: int, n_rows: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
        """Sample labelled tasks.

        Args:
            rng: The source of randomness.
            n_tasks: The number of tasks.
            n_rows: The number of requests in each task.

        Returns:
            The bits (n_tasks × n_rows × n_bits) and the labels (n_tasks × n_rows).
        """

    def sample_rewards(
        self, rng: np.random.Generator, n_tasks: int, n_rows: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp], NDArray[np.float64]]:
        """Sample tasks with rewards.

        The types keep their indices, and approximately match their metafiles.

        Args:
            rng: The source of randomness.
            n_tasks: The number of tasks.
            n_rows: The number of requests in each task.

        Returns:
            The bits, a random choice for each row, and that choice's expected reward.
        """


@dataclass(frozen=True)
class Problem:
    """The description of a selection problem, available before the first request.

    Attributes:
        n_types: The number of choices, which is types × routes.
        n_bits: The number of bits in which a request is encoded.
        metafiles: The advertised properties of each choice.
        practice: Tasks to train on. Only a learner that sees labels or rewards gets them.
        eeps: The EEPs, in the order of `Requests.load`.
        load_reports: Seconds between reports of the EEPs' loads, or 0 if they are always current.
        uploads: Whether a request carries its `size` bytes from its client to the EEP.
        decide_every: The maximum number of requests in one call of `select`.
        clients: The names that `Requests.clients` index.
        fields: The names of the custom fields in `Requests.values`.
        n_encoded: The number of encoded fields. All have the same number of bits.
        keep_alive: For each EEP, the seconds after which an idle instance ends.
        paths: Returns the `Paths` for the indices of an EEP and a client.
    """

    n_types: int
    n_bits: int
    metafiles: tuple[Metafile, ...] = ()
    practice: PracticeTasks | None = None
    eeps: tuple[EepSpec, ...] = ()
    load_reports: float = 0.0
    uploads: bool = False
    decide_every: int = 1
    clients: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    n_encoded: int = len(FIELDS)
    keep_alive: tuple[float, ...] = ()
    paths: Callable[[int, int], Paths] | None = field(default=None, compare=False, repr=False)


class ReferencePolicies(Protocol):
    """The decisions of the two reference policies for the current batch."""

    def oracle(self) -> NDArray[np.intp]:
        """Return the oracle's choice for each request."""

    def best_fixed(self) -> NDArray[np.float64]:
        """Return a score for each choice. `best-fixed` takes the highest that is available."""


class Request(NamedTuple):
    """One row of `Requests`, with its `id`, `bits`, `client`, `available` and `backlog`.

    Its `bandwidth` is in bit/s, its `time_to_live` in seconds and its `size` in bytes. `loss` and
    `guarantee` are shares. NaN means no limit. `fields` has the custom fields, by name.
    """

    id: int
    bits: NDArray[np.uint8]
    client: int
    available: NDArray[np.bool_]
    bandwidth: float
    time_to_live: float
    size: float
    loss: float
    guarantee: float
    backlog: NDArray[np.float64]
    fields: Mapping[str, float]


@dataclass(slots=True)
class Requests:
    """The n requests that await a choice, in arrival order. Treat the arrays as read-only.

    `len` gives n, and iterating gives each `Request`.

    Attributes:
        ids: Sequence numbers, from 0 in each run.
        bits: n × n_bits. The encoded fields.
        values: By field, as in `values["size"]`: bit/s, s, bytes and shares. NaN means no limit.
        clients: Indices into `Problem.clients`.
        available: n × n_types. The choices that may be made. Every row has at least one.
        load: The requests at or in transit to each EEP, now or at the last load report.
        caches: n_eeps × n_types. Whether each EEP has cached each type's code.
        backlog: n × n_types. The load ÷ `slots`, at the EEP that each choice would use.
        eeps: n × n_types. That EEP's index in `Problem.eeps`, or −1 if there is none.
        time: The time of the decision, in seconds from the start of the run.
        expected_rewards: n × n_types, on an idle network. It is None unless `Sees.EVERYTHING`.
        criterion: The index of the scenario's active criterion, for `Sees.EVERYTHING`.
        references: For `Sees.EVERYTHING`. Its `oracle()` gives the oracle's choices in `select`.
    """

    ids: NDArray[np.int64]
    bits: NDArray[np.uint8]
    values: NDArray[np.void]
    clients: NDArray[np.intp]
    available: NDArray[np.bool_]
    load: NDArray[np.intp]
    caches: NDArray[np.bool_]
    backlog: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0)))
    eeps: NDArray[np.intp] = field(default_factory=lambda: np.zeros((0, 0), np.intp))
    time: float = 0.0
    expected_rewards: NDArray[np.float64] | None = None
    criterion: int | None = None
    references: ReferencePolicies | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Request]:
        columns = self.ids.tolist(), self.bits, self.clients.tolist(), self.available
        standard_count, custom_names = len(FIELDS), (self.values.dtype.names or ())[len(FIELDS) :]
        for *row, backlog, values in zip(*columns, self.backlog, self.values.tolist(), strict=True):
            fields = dict(zip(custom_names, values[standard_count:], strict=True))
            yield Request._make((*row, *values[:standard_count], backlog, fields))

    def best(self, scores: NDArray[np.floating[Any]]) -> NDArray[np.intp]:
        """Select the available type with the highest score for each request.

        Ties go to the lowest index. NaN ranks below every number, so it is chosen only if every
        available type has it.

        Args:
            scores: n × n_types, or one row for all requests.

        Returns:
            One type index for each request.

        Example:
            >>> available = np.array([[True, True], [True, False]])
            >>> requests = Requests(np.arange(2), None, None, None, available, None, None)
            >>> requests.best(np.array([0.1, 0.9])).tolist()
            [1, 0]
        """
        scores = np.asarray(scores)
        # argmin finds a NaN too, and is the fastest test for either NaN or −inf.
        if scores.size and not scores.item(scores.argmin()) > -math.inf:
            lowest = np.finfo(float).min
            scores = np.fmax(np.maximum(scores, np.nextafter(lowest, 0)), lowest)
        choices: NDArray[np.intp] = np.where(self.available, scores, -np.inf).argmax(axis=1)
        return choices


@dataclass(slots=True)
class Feedback:
    """The requests that ended since the last feedback, in the order of their ids.

    They may come from any earlier call of `select`. The attributes from `rewards` on are None
    unless the learner's `sees` grants them.

    Attributes:
        time: The simulated time in seconds.
        performance: The requests' mean reward.
        ids: As they were in `Requests`.
        bits: As they were in `Requests`.
        types: The choice that was made for each request.
        rewards: Each request's reward.
        outcomes: Values of `Outcome`.
        latencies: Seconds, or NaN for a request that was not completed.
        labels: The oracle's choice for a few of the requests, and −1 for the others.
        slot_times: Seconds for which each held a slot, or 0. Set with `rewards`.
    """

    time: float
    performance: float
    ids: NDArray[np.int64]
    bits: NDArray[np.uint8]
    types: NDArray[np.intp]
    rewards: NDArray[np.float64] | None = None
    outcomes: NDArray[np.int8] | None = None
    latencies: NDArray[np.float64] | None = None
    labels: NDArray[np.intp] | None = None
    slot_times: NDArray[np.float64] | None = None


class Learner(ABC):
    """Chooses a proxylet type for each request.

    Subclass it, write `select` and `update`, and set `sees`. The other methods are optional.
    Keyword-only arguments of `__init__` are the learner's parameters, checked against their
    annotations. A choice must not depend on the requests that follow it in the batch.

    Args:
        problem: Describes the choices and the encoding of requests.
        rng: The learner's only source of randomness.

    Example:
        >>> class FirstAvailable(Learner):
        ...     sees = Sees.NOTHING
        ...
        ...     def select(self, requests):
        ...         return requests.available.argmax(axis=1)
        >>> FirstAvailable(Problem(n_types=2, n_bits=25), np.random.default_rng(0)).state()
        {}
    """

    sees: Sees = Sees.PERFORMANCE
    """Set it on the class. To offer several levels, also take a parameter such as
    `feedback: Literal["performance", "rewards"]`, whose value then replaces it for the run."""
    source: ClassVar[str] = ""
    """The publication that the method comes from."""
    trained_on: ClassVar[str] = ""
    """The scenario that the learner was pretrained on, if any. Results show it with the name."""
    former_defaults: ClassVar[Mapping[str, Any]] = {}
    """For each parameter that was added later, the value that gives the behaviour before it.
    A saved learner whose file lacks the parameter is loaded with this value."""
    removed_parameters: ClassVar[Mapping[str, str]] = {}
    """For each parameter that was removed, a sentence that names its replacement.
    A saved learner is loaded without the parameter, and passing it is an error."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng

    @abstractmethod
    def select(self, requests: Requests) -> NDArray[np.intp]:
        """Choose a type for each request.

        Args:
            requests: The batch, in arrival order.

        Returns:
            The index of one available type for each request, as `requests.best` returns.
        """

    def update(self, feedback: Feedback) -> None:  # noqa: B027
        """Learn from the requests that have ended. It is called at most once an epoch.

        Args:
            feedback: Their results, at the level of detail that `sees` grants.
        """

    def state(self) -> State:
        """Export the learned state, without the generator and the requests in flight.

        Returns:
            NumPy arrays and JSON-serializable values, by key.
        """
        return {}

    def load_state(self, state: State) -> None:  # noqa: B027
        """Load a learned state.

        Args:
            state: The result of `state` or `prepare`. Copy any array before modifying it.
        """

    def stop_learning(self) -> None:  # noqa: B027
        """Prepare for a frozen run, in which `update` is never called.

        It is called once, after `load_state`. From then on `state` must not change. Override it
        if `select` learns, or stores per-request data until the feedback arrives.
        """

    def diagnostics(self) -> dict[str, float]:
        """Report metrics for the epoch that has just ended.

        Returns:
            Values for `epochs.csv`, by column name.
        """
        return {}

    def close(self) -> None:  # noqa: B027
        """Release the learner's resources. It is called once, also after an error."""

    @classmethod
    def prepare(cls, problem: Problem, rng: np.random.Generator, **parameters: Any) -> State | None:
        """Do expensive work, such as meta-training, once for each problem and training seed.

        Args:
            problem: The problem of the runs.
            rng: A generator seeded with the training seed.
            **parameters: The parameters of `__init__`.

        Returns:
            A state that each run passes to `load_state`, or None.
        """
        return None

    @classmethod  # noqa: B027
    def check_problem(cls, problem: Problem, **parameters: Any) -> None:
        """Validate the parameters against the problem, before any run starts.

        Args:
            problem: The problem of the runs.
            **parameters: The parameters of `__init__`.

        Raises:
            ValueError: If a parameter is invalid for `problem`.
        """

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        """Describe how the learner extends the method in `source`.

        Args:
            **parameters: The parameters of `__init__`.

        Returns:
            A short phrase, or None if it adds nothing with these parameters.
        """
        return None

    @classmethod
    def get_unavailable_reason(cls) -> str | None:
        """Check whether the learner can run on this installation.

        Returns:
            The reason why it cannot, or None if it can.
        """
        return None
