"""Compare the speed of `art` with artlib's C++ ART1.

python benchmarks/art_speed.py, with the peers of requirements.txt installed.
"""

import numpy as np
from artlib.optimized.backends.cpp.cppART1 import fit as artlib_fit
from measure import compute_ratios, format_interval, print_table, time_interleaved

from learners import Problem, Requests
from learners.art.layer import Layer
from learners.art.snap_drift import Art

CATEGORY_COUNT, PATTERN_COUNT, ROUND_COUNT = 40, 100_000, 7
VIGILANCE, BIAS = 0.65, 1.37


def encode_bands(bands, width):
    """Encode as the simulator does: band k of a field sets its bits k and k + 1."""
    one_hot = np.eye(width, dtype=np.uint8)
    return (one_hot[bands] + one_hot[bands + 1]).reshape(len(bands), -1)


def generate_clustered_patterns(rng, pattern_count, cluster_count, width):
    """Sample patterns from random centres, with one field offset by up to one band."""
    bands = rng.integers(width - 2, size=(cluster_count, 5))[
        rng.integers(cluster_count, size=pattern_count)
    ]
    bands[np.arange(pattern_count), rng.integers(5, size=pattern_count)] += rng.integers(
        2, size=pattern_count
    )
    return encode_bands(bands, width)


def split_into_batches(bits, batch_size, type_count):
    available = np.ones((batch_size, type_count), bool)
    return [
        Requests(
            np.arange(i, i + batch_size),
            bits[i : i + batch_size],
            None,
            None,
            available,
            None,
            None,
        )
        for i in range(0, len(bits), batch_size)
    ]


def compare_with_artlib():
    def run_layer(bits, node_count):
        return Layer(bits.shape[1], node_count, vigilance=VIGILANCE, bias=BIAS).present_patterns(
            bits
        )[1]

    # Use the first seed, then the lowest cluster count, for which ART1 creates 40 categories.
    candidate_inputs = (
        generate_clustered_patterns(
            np.random.default_rng(seed), PATTERN_COUNT, cluster_count, width=9
        )
        for seed in range(1, 100)
        for cluster_count in range(8, CATEGORY_COUNT + 1)
    )
    bits = next(
        bits
        for bits in candidate_inputs
        if run_layer(bits, 2 * CATEGORY_COUNT).max() + 1 == CATEGORY_COUNT
    )
    # Until its second win, artlib divides a node's bottom-up weights by the number of bits, where
    # ART1 has |w|. Presenting each category's first pattern twice makes the two rules agree.
    first_pattern_indices = np.unique(run_layer(bits, CATEGORY_COUNT), return_index=True)[1]
    bits = np.insert(bits, first_pattern_indices, bits[first_pattern_indices], axis=0)[
        :PATTERN_COUNT
    ]
    # artlib's vigilance is a fraction of all bits, not of the ten set bits. Its L is bias + 1.
    peer_bits, rho = bits.astype(np.int16), VIGILANCE * 10 / bits.shape[1]
    batches_by_size = {
        batch_size: split_into_batches(bits, batch_size, n_types=10) for batch_size in (50, 1000)
    }

    def run_artlib():
        return artlib_fit(peer_bits, rho=rho, L=BIAS + 1, weights=None)[0]

    def run_learner(batch_size):
        art = Art(
            Problem(10, bits.shape[1]),
            np.random.default_rng(1),
            reselect="none",
            features=CATEGORY_COUNT,
            categories=CATEGORY_COUNT,
            winners=1,
            feature_vigilance=VIGILANCE,
            bias=BIAS,
        )
        for requests in batches_by_size[batch_size]:
            art.select(requests)
        return art

    np.testing.assert_array_equal(run_layer(bits, CATEGORY_COUNT), run_artlib())
    assert run_learner(50).dp_art.live == run_learner(50).sp_art.live == CATEGORY_COUNT
    print(f"Both assign all {PATTERN_COUNT:,} patterns to the same {CATEGORY_COUNT} categories.\n")
    implementations = {
        "artlib's C++ ART1": run_artlib,
        "one layer of `art`": lambda: run_layer(bits, CATEGORY_COUNT),
        "`art(reselect=none)`, whole, 1,000 at a time": lambda: run_learner(1000),
        "`art(reselect=none)`, whole, 50 at a time": lambda: run_learner(50),
    }
    seconds = time_interleaved(implementations, ROUND_COUNT)
    print_table(
        ["", "Million patterns/s", "× artlib"],
        (
            [
                name,
                format_interval((PATTERN_COUNT / 1e6 / duration for duration in durations), ".2f"),
                format_interval(compute_ratios(seconds["artlib's C++ ART1"], durations), ".1f"),
            ]
            for name, durations in seconds.items()
        ),
    )


if __name__ == "__main__":
    compare_with_artlib()
