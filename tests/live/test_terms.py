"""A user's reward term never receives a value that was not measured."""

import numpy as np
import pandas as pd
import pytest

import alansim
from alansim import InputError, RunError, Selector

pytestmark = pytest.mark.filterwarnings("ignore::alansim.live.run.SendDelayWarning")


def create_options(score, **overrides):
    @alansim.reward_term
    def custom_term(served):
        return score(served)

    criteria = [{"weights": {"custom_term": 1}}]
    overrides |= {"epoch_length": 1, "feedback.criteria": criteria}
    return {"learner": "random", "set": overrides, "plugins": [custom_term]}


@pytest.mark.parametrize("column", ["cold_start", "wait_s", "work", "energy_j", "execution_s"])
def test_a_term_that_reads_an_unmeasured_column_is_rejected_before_any_traffic(server, column):
    options = create_options(lambda served: 1.0 * (served.get(column, 0) > 0))
    with pytest.raises(InputError, match=f"custom_term: term 'custom_term' reads `{column}`"):
        alansim.run_live("small.yaml", server.build_endpoints(), **options)
    assert server.requests == []
    if column != "execution_s":
        with pytest.raises(InputError, match=f"reads `{column}`"):
            Selector("small.yaml", **options)


def test_a_conditional_read_is_rejected_when_it_happens():
    def score(served):
        return served["cold_start"] if served["size_bytes"].max() > 1e6 else served["quality"]

    selector = Selector("small.yaml", **create_options(score))
    selector.report(selector.choose(size=2e6))
    with pytest.raises(RunError, match="`cold_start` is not measured"):
        selector.choose(size=1)


def test_a_term_may_iterate_over_the_measured_columns():
    options = create_options(lambda served: pd.DataFrame(dict(served))["size_bytes"])
    selector = Selector("small.yaml", **options)
    selector.report(selector.choose(size=0.5))
    selector.choose(size=1)
    assert selector.performance == 0.5


def test_a_term_that_reads_the_execution_time_requires_it_in_the_report():
    selector = Selector("small.yaml", **create_options(lambda served: served["execution_s"]))
    selection = selector.choose(size=1)
    with pytest.raises(InputError, match="`execution` is required"):
        selector.report(selection)
    selector.report(selection, execution=0.125)
    assert selector.report(selector.choose(size=1), "failed")
    assert selector.performance == 0.125


def test_a_term_that_reads_the_class_requires_request_class():
    classes = {"workload.classes": {"a": {}, "b": {}}}
    options = create_options(lambda served: served["class"] == "a", **classes)
    selector = Selector("small.yaml", **options)
    fields = {"size": 1, "bandwidth": np.nan}
    with pytest.raises(InputError, match="reads `class`"):
        selector.choose(**fields)
    selector.report(selector.choose(request_class="a", **fields))
    selector.choose(request_class="b", **fields)
    assert selector.performance == 1
