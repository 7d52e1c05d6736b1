"""One ART layer: its weights and settings, around the compiled kernel."""

import math
from typing import Annotated

import numpy as np
from annotated_types import Interval

from learners.arrays import Bits, Floats, Indices
from learners.art import kernel
from learners.interface import State
from learners.saved import Saved

NodeCount = Annotated[int, Interval(ge=1, le=1000)]


class Layer(Saved):
    """Nodes that compete for binary patterns. `kernel.present_patterns` has the learning rule."""

    saved = ("top_down", "bottom_up", "norms", "won_at", "committed_at", "totals")

    def __init__(
        self,
        n_inputs: int,
        n_nodes: int,
        *,
        vigilance: float,
        bias: float,
        winners: int = 1,
        drift: float = 0.0,
        idle_timeout: float = math.inf,
    ) -> None:
        self._bias = bias
        self.n_inputs, self.n_nodes = n_inputs, n_nodes
        self.top_down = np.zeros((n_nodes, n_inputs))
        self.bottom_up = np.zeros((n_inputs, n_nodes))
        self.norms = np.zeros(n_nodes)
        self.won_at, self.committed_at = np.zeros((2, n_nodes))
        """When each node last won and was committed, counted in patterns presented to the layer."""
        self.totals = np.zeros(3)
        """Nodes committed, patterns presented, and the sum of |Δw| over the top-down weights."""
        # The kernel changes these arrays in place, so they are never replaced.
        self.kernel_arguments: kernel.LayerArguments = (
            *(self.top_down, self.bottom_up, self.norms),
            *(self.won_at, self.committed_at, self.totals),
            *(np.empty((2, n_nodes)), np.empty(n_inputs, np.intp)),
            *(int(winners), float(vigilance), float(bias), float(drift), float(idle_timeout)),
        )

    @property
    def live(self) -> int:
        """The number of committed nodes."""
        return int(self.totals[0])

    @property
    def weight_movement(self) -> float:
        """The sum of |Δw| over all updates of the top-down weights."""
        return self.totals.item(2)

    def freeze(self) -> None:
        """Redirect the win and pattern counters to copies, so that the saved state is constant."""
        counters = self.won_at.copy(), self.committed_at, self.totals.copy()
        self.kernel_arguments = (*self.kernel_arguments[:3], *counters, *self.kernel_arguments[6:])

    def present_patterns(
        self, patterns: Bits, p: float = 0.0, learning: bool = True
    ) -> tuple[Bits, Indices]:
        """Return each pattern's winners, as a row of bits, and the most active of them."""
        if (width := patterns.shape[1]) != self.n_inputs:
            raise ValueError(f"patterns must have {self.n_inputs} bits, got {width}.")
        code = np.empty((len(patterns), self.n_nodes), np.uint8)
        top_winners = np.empty(len(patterns), np.intp)
        kernel.present_patterns(patterns, self.kernel_arguments, p, learning, code, top_winners)
        return code, top_winners

    def commit(self, template: Bits | Floats) -> int:
        """Commit the next free node with the top-down weights `template`. Return its index."""
        node = self.live
        self.top_down[node], self.norms[node] = template, self._bias + template.sum()
        self.bottom_up[:, node] = template * (1 / self.norms[node])
        self.totals[0] += 1
        return node

    def load_state(self, state: State, prefix: str = "") -> None:
        super().load_state(state, prefix)
        self.check_index("live", self.n_nodes)


def copy_bits(bits: Bits) -> Bits:
    """Return a C-contiguous uint8 copy, since numba compiles once per dtype and layout."""
    return np.array(bits, np.uint8, order="C")
