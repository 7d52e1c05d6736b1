"""The compiled loop of a P-ART layer."""

import numpy as np

from learners.arrays import Bits, Floats, Indices
from learners.compiled import compiled

LayerArguments = tuple[
    Floats, Floats, Floats, Floats, Floats, Floats, Floats, Indices, int, float, float, float, float
]
"""A layer's arrays, scratch buffers and parameters, as `present_patterns` unpacks them."""

# Weights decay geometrically, and arithmetic on denormal numbers is slow.
MIN_WEIGHT = 1e-30


# `_nrt=False` disables reference counting, which has no public switch. See `selection.select`.
@compiled(fastmath={"reassoc", "nsz"}, _nrt=False)
def present_patterns(
    patterns: Bits,
    layer: LayerArguments,
    p: float,
    learning: bool,
    code: Bits,
    top_winners: Indices,
) -> None:
    """Present binary patterns to one layer in order, and update its weights after each.

    The top-down weights w are nodes × inputs, the bottom-up weights b are inputs × nodes, and
    `norms` keeps bias + |w|. The first `committed_count` nodes are committed. For a pattern I, with
    ∩ the element-wise minimum and |·| the sum:

        activation   T = I · b
        vigilance    |I ∩ w| ≥ vigilance · |I|
        snap-drift   w ← (1 − p)·(I ∩ w) + p·(w + drift·(I − w))
                     b ← w / (bias + |w|)

    The search takes nodes by descending activation until `winners` have passed the vigilance test,
    and these learn. If none passes, a free node is committed with w = I: a new one, or else one
    that has not won for `idle_timeout` patterns. If none is free, or the layer is not `learning`,
    the most active node wins without a weight update.

    Puts each pattern's winners in `code`, as a row of bits, and the most active of them in
    `top_winners`.
    """
    top_down, bottom_up, norms, won_at, committed_at, totals, scores, set_bits = layer[:8]
    winners, vigilance, bias, drift, idle_timeout = layer[8:]
    committed_count, clock, movement = int(totals[0]), totals[1], totals[2]
    n_nodes, n_inputs = top_down.shape
    activation, eligible_activation = scores[0], scores[1]
    for row in range(len(patterns)):
        clock += 1
        set_bit_count = 0
        for node in range(n_nodes):
            code[row, node] = 0
        for i in range(n_inputs):
            set_bits[np.uintp(set_bit_count)] = i
            set_bit_count += patterns[row, i] != 0
        for node in range(committed_count):
            activation[node] = 0.0
        for k in range(set_bit_count):
            bit = np.uintp(set_bits[k])
            for node in range(committed_count):
                activation[node] += bottom_up[bit, node]
        # For a binary pattern |I ∩ w| = T·(bias + |w|), so every node is tested at once.
        min_overlap = vigilance * set_bit_count - 1e-9
        for node in range(committed_count):
            eligible_activation[node] = (
                activation[node] if activation[node] * norms[node] >= min_overlap else -1.0
            )
        for rank in range(winners):
            winner = _find_winner(eligible_activation, committed_count)
            matched, is_new_node = winner >= 0, False
            if not matched:
                if rank > 0:
                    break
                winner = committed_count if committed_count < n_nodes else int(won_at.argmin())
                is_new_node = committed_count == 0 or (
                    learning
                    and (winner == committed_count or clock - won_at[winner] > idle_timeout)
                )
                if is_new_node:
                    committed_count, committed_at[winner] = max(committed_count, winner + 1), clock
                else:
                    winner = _find_winner(activation, committed_count)
            if rank == 0:
                top_winners[row] = winner
            code[row, winner], won_at[winner], eligible_activation[winner] = 1, clock, -1.0
            # A snap changes nothing if w already lies within I, which is the usual case.
            weight_outside_pattern = (
                norms[winner] * (1 - activation[winner]) - bias if matched else 0.0
            )
            if is_new_node or (matched and learning and (p > 0 or weight_outside_pattern > 1e-12)):
                j, total, weight_change = np.uintp(winner), 0.0, 0.0
                for i in range(n_inputs):
                    x, w = np.float64(patterns[row, i]), top_down[j, i]
                    new_w = (1 - p) * min(x, w) + p * (w + drift * (x - w))
                    new_w = x if is_new_node else new_w if new_w > MIN_WEIGHT else 0.0
                    top_down[j, i] = new_w
                    total += new_w
                    weight_change += abs(new_w - w)
                if weight_change > 0 or is_new_node:
                    movement += weight_change
                    norms[j] = bias + total
                    scale = 1 / norms[j]
                    for i in range(n_inputs):
                        bottom_up[i, j] = top_down[j, i] * scale
    totals[0], totals[1], totals[2] = committed_count, clock, movement


@compiled(inline="always")
def _find_winner(values: Floats, committed_count: int) -> int:
    """Return the first committed node with the highest value, or −1 if all are negative."""
    winner, highest = -1, -1.0
    for node in range(committed_count):
        if values[node] > highest:
            winner, highest = node, values[node]
    return winner
