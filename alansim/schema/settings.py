"""The top-level schema of a scenario. Quantities are stored in seconds, bytes and bit/s.

The docstring of each key is its entry in docs/reference/scenario.md.
"""

from typing import Annotated, Any

from pydantic import Field, StrictBool, field_validator

from alansim.schema.events import AnyEvent, Failure
from alansim.schema.feedback import Encoding, FeedbackConfig
from alansim.schema.network import NetworkConfig
from alansim.schema.services import Proxylet
from alansim.schema.values import Count, Duration, Name, NonNegativeInt, Section
from alansim.schema.workload import Workload

VERSION = 2
MAX_TYPES = 1000
DEFAULT_LEARNER = "snap-drift"


class SavedLearnerConfig(Section):
    file: Annotated[str, Field(min_length=1)]
    """A file that `--save-learner` wrote."""
    frozen: StrictBool = False
    """Whether it stops learning."""


class ScenarioSettings(Section):
    version: Count = VERSION
    """Format version. In 1, `decide_every` defaults to `epoch_length`, YAFS units to Mbit/s, ms."""
    seed: NonNegativeInt = 1
    """The seed of every random stream in the run."""
    epochs: Count | None = None
    """The run's length. Without a trace, set this or `duration`. Either can shorten a trace."""
    duration: Duration | None = None
    """Requests arrive until this time, instead of `epochs`."""
    epoch_length: Annotated[Count, Field(le=1_000_000)] = 50
    """Requests between one feedback and the next. 1 is fully online."""
    decide_every: Count = 1
    """How many requests the learner chooses for at once. Feedback still comes once an epoch."""
    network: NetworkConfig
    """Nodes, links, EEPs and servers."""
    proxylets: Annotated[dict[Name, Proxylet], Field(min_length=1, max_length=MAX_TYPES)]
    """The types to choose from, by name."""
    workload: Workload
    """The requests: their arrival times, fields and clients."""
    encoding: Encoding = Field(default_factory=Encoding)
    """How a request's fields become bits."""
    feedback: FeedbackConfig
    """How requests are scored."""
    events: Annotated[list[AnyEvent], Field(max_length=10_000)] = []
    """Changes at a given epoch or time."""
    failures: Annotated[list[Failure], Field(max_length=10_000)] = []
    """Components that fail and are repaired at random."""
    processes: Annotated[list[Name], Field(max_length=100)] = []
    """Custom SimPy processes, by the names that a plugin registers."""
    learner: dict[str, Any] = {"name": DEFAULT_LEARNER}
    """A registered learner's name, or `{name: NAME, PARAMETER: VALUE, ...}`."""
    saved_learner: SavedLearnerConfig | None = None
    """Initialise the learner from a saved state."""

    @field_validator("learner", mode="before")
    @classmethod
    def _expand_learner_name(cls, value: Any) -> Any:
        config = {"name": DEFAULT_LEARNER, **value} if isinstance(value, dict) else {"name": value}
        if not isinstance(config["name"], str):
            raise ValueError(
                f"`learner` must be NAME or {{name: NAME, PARAMETER: VALUE}}, got {value!r:.60}."
            )
        return config
