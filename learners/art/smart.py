"""SMART: a tree of ART nets whose nodes carry labels."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from annotated_types import Interval

from learners.arrays import Bits, Floats, Indices
from learners.art.layer import Layer, copy_bits
from learners.interface import Feedback, Learner, Problem, Requests, Sees, State
from learners.parameters import Count, Positive, Share


@dataclass
class ArtNet:
    """One ART layer of the tree, with a label or a subnet for each node."""

    layer: Layer
    targets: Indices = field(init=False)
    """Each node's label, or −k where it points to net k. Net 0 is the root."""

    def __post_init__(self) -> None:
        self.targets = np.zeros(self.layer.n_nodes, np.intp)

    def find_winners(self, patterns: Bits) -> Indices:
        return self.layer.present_patterns(patterns, learning=False)[1]

    def add_node(self, template: Bits | Floats, label: int) -> None:
        self.targets[self.layer.commit(template)] = label


class Smart(Learner):
    """Supervised match-seeking ART: an error adds a node, or at the node limit a subnet.

    The method is Palmer-Brown's (1992), as described in the slides Fast Learning Neural Nets. They
    omit two cases, in which a misclassifying node is relabelled: its weights equal the pattern, so
    that no new node could win, or the tree already has `nets` nets.

    Args:
        problem: The selection problem.
        rng: The source of randomness.
        nodes: The maximum number of nodes in a net.
        nets: The maximum number of nets, including the root.
        vigilance: The share of a pattern's bits that a node must match to learn from it.
        bias: Added to a node's weight sum in the denominator of its activation.
    """

    sees = Sees.LABELS
    source = "Palmer-Brown 1992, as described in Fast Learning Neural Nets (slides)"

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        *,
        nodes: Annotated[int, Interval(ge=2, le=1000)] = 32,
        nets: Count = 4,
        vigilance: Share = 0.2,
        bias: Positive = 2.0,
    ) -> None:
        super().__init__(problem, rng)
        self._nodes, self._max_net_count, self._vigilance, self._bias = nodes, nets, vigilance, bias
        self.nets = [self._create_net()]
        self._label_counts = np.zeros(problem.n_types)

    def select(self, requests: Requests) -> Indices:
        if not self.nets[0].layer.live:
            return requests.best(self.rng.random(requests.available.shape))
        bits = copy_bits(requests.bits)
        types = np.empty(len(bits), np.intp)
        pending = [(self.nets[0], np.arange(len(bits)))]
        while pending:
            net, rows = pending.pop()
            types[rows] = targets = net.targets[net.find_winners(bits[rows])]
            pointers = set(targets[targets < 0].tolist())
            pending += [(self.nets[-pointer], rows[targets == pointer]) for pointer in pointers]
        is_available = requests.available[np.arange(len(bits)), types]
        # An unavailable type is replaced by the most frequent available label.
        return (
            types
            if is_available.all()
            else np.where(is_available, types, requests.best(self._label_counts))
        )

    def update(self, feedback: Feedback) -> None:
        assert feedback.labels is not None
        for row in np.flatnonzero(feedback.labels >= 0):
            label = int(feedback.labels[row])
            self._label_counts[label] += 1
            self._learn_label(copy_bits(feedback.bits[row : row + 1]), label)

    def _learn_label(self, pattern: Bits, label: int) -> None:
        net = self.nets[0]
        if not net.layer.live:
            net.add_node(pattern[0], label)
        while net.targets[node := net.find_winners(pattern)[0]] < 0:
            net = self.nets[-net.targets[node]]
        is_full, template = net.layer.live == self._nodes, net.layer.top_down[node]
        if net.targets[node] == label:
            # The winner snaps or, if it fails the vigilance test, a new node is committed.
            net.targets[net.layer.present_patterns(pattern)[1]] = label
        elif (template == pattern).all() or (is_full and len(self.nets) >= self._max_net_count):
            net.targets[node] = label
        elif is_full:
            subnet = self._create_net()
            subnet.add_node(template, net.targets[node])
            subnet.add_node(pattern[0], label)
            net.targets[node] = -len(self.nets)
            self.nets.append(subnet)
        else:
            net.add_node(pattern[0], label)

    def _create_net(self) -> ArtNet:
        n_bits = self.problem.n_bits
        return ArtNet(Layer(n_bits, self._nodes, vigilance=self._vigilance, bias=self._bias))

    def stop_learning(self) -> None:
        for net in self.nets:
            net.layer.freeze()

    def state(self) -> State:
        state: State = {
            "labelled": self._label_counts.copy(),
            "targets": np.stack([net.targets for net in self.nets]),
        }
        for net_index, net in enumerate(self.nets):
            state |= net.layer.state(f"net{net_index}.")
        return state

    def load_state(self, state: State) -> None:
        self._label_counts[:] = state["labelled"]
        self.nets = [self._create_net() for _ in state["targets"]]
        for net_index, net in enumerate(self.nets):
            net.layer.load_state(state, f"net{net_index}.")
            net.targets[:] = state["targets"][net_index]
            # A subnet's index is above its parent's, which rules out cycles.
            if ((net.targets < 0) & (-net.targets <= net_index)).any():
                raise ValueError(
                    f"the saved state is corrupt: the targets of net {net_index} form a cycle."
                )

    def diagnostics(self) -> dict[str, float]:
        leaf_count = sum((net.targets[: net.layer.live] >= 0).sum() for net in self.nets)
        return {"live_categories": float(leaf_count), "subnets": len(self.nets) - 1.0}
