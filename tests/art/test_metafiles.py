import numpy as np
import pytest

from learners import EepSpec, Metafile, Problem
from learners.art import metafiles


def build_problem(*entries, eeps=()):
    return Problem(len(entries), 25, entries, eeps=eeps)


def compute_kernel(*entries):
    basis = metafiles.compute_similarities(build_problem(*entries))
    return basis.T @ basis


def test_similarity_decreases_with_property_distance():
    kernel = compute_kernel(*(Metafile(str(i), bandwidth=1e5 * 1.2**i) for i in range(21)))
    assert np.diag(kernel).mean() == pytest.approx(1)
    assert (np.diff(kernel[10, 10:18]) < 0).all()
    assert kernel[10, 11] > 0.9 * kernel[10, 10]


@pytest.mark.parametrize(
    "properties",
    [
        [{"route": route} for route in "aabb"],
        [{"attributes": {"memory": size}} for size in (1, 1, 9, 9)],
        [{"bandwidth": rate} for rate in (1e5, 1e5, 1e7, 1e7)],
    ],
)
def test_identical_metafiles_have_maximum_similarity(properties):
    kernel = compute_kernel(*(Metafile(str(i), **values) for i, values in enumerate(properties)))
    np.testing.assert_allclose(kernel, np.outer([1, 1, -1, -1], [1, 1, -1, -1]), atol=1e-9)


def test_constant_or_unset_properties_give_zero_features():
    uniform_problem = build_problem(*(Metafile(name, price=2) for name in "abc"))
    assert not metafiles.compute_similarities(uniform_problem).any()
    assert not metafiles.compute_trends(uniform_problem).any()


def test_advertised_costs_match_expected_values():
    metafile = Metafile("a", 8e3, 0.4, output_ratio=0.5, processing_rate=4e3, route="fast")
    eeps = EepSpec("slow", 1, 1.0), EepSpec("fast", 1, 2.0)
    # A byte takes 2 ms ÷ 2 to process, and half a byte takes 0.5 ms to send.
    expected = [[np.log(8e3), 0.2, 0.0015]]
    np.testing.assert_allclose(
        metafiles.compute_advertised_costs(build_problem(metafile, eeps=eeps)), expected
    )
