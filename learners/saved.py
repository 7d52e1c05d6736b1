"""State serialization that validates shapes, since compiled code does not check bounds."""

from typing import ClassVar

import numpy as np

from learners.interface import State


class Saved:
    """Serializes the attributes named in `saved`: numbers, arrays and `Saved` objects."""

    saved: ClassVar[tuple[str, ...]] = ()
    stored_as: ClassVar[dict[str, str]] = {}
    """The keys in saved files, where they differ from the attributes' names."""

    def state(self, prefix: str = "") -> State:
        """Return a copy of the attributes, with `prefix` before each key."""
        state: State = {}
        for name in self.saved:
            value, key = getattr(self, name), prefix + self.stored_as.get(name, name)
            if isinstance(value, Saved):
                state |= value.state(f"{key}.")
            else:
                state[key] = value.copy() if isinstance(value, np.ndarray) else value
        return state

    def load_state(self, state: State, prefix: str = "") -> None:
        """Load what `state` returned, in place. Raises ValueError if a key or shape differs."""
        for name in self.saved:
            current, key = getattr(self, name), prefix + self.stored_as.get(name, name)
            if isinstance(current, Saved):
                current.load_state(state, f"{key}.")
            elif key not in state or np.shape(state[key]) != np.shape(current):
                raise ValueError(
                    f"the saved state has no {key} of shape {np.shape(current)}. "
                    "Load it with the parameters, bits and types that it was saved with."
                )
            elif isinstance(current, np.ndarray):
                current[...] = state[key]
            else:
                setattr(self, name, type(current)(state[key]))

    def check_index(self, name: str, max_index: int) -> None:
        """Raise ValueError unless every value of the attribute `name` is from 0 to `max_index`."""
        values = np.asarray(getattr(self, name))
        if ((values < 0) | (values > max_index)).any():
            raise ValueError(
                f"the saved state is corrupt: {name} must be from 0 to {max_index}, "
                f"got values from {values.min()} to {values.max()}."
            )
