"""Time spent in learner calls on mixed.yaml: python benchmarks/decision_cost.py"""

from learner_comparison import build_type_overrides
from measure import format_interval, print_table

import alansim

LEARNERS = "snap-drift", "thompson"
PER_EPOCH = {"decide_every": 50}
CASES = {
    "1 request per epoch": {"epoch_length": 1, "epochs": 10_000},
    "50 requests per epoch, `decide_every: 1`": {"decide_every": 1},
    "50 requests per epoch": PER_EPOCH,
    "10 times the epochs": PER_EPOCH | {"epochs": 2000},
    **{
        f"{type_count:,} types": PER_EPOCH | build_type_overrides(type_count)
        for type_count in (10, 100, 1000)
    },
}


def measure_decision_us(learner, overrides):
    scenario = alansim.load("mixed", set=overrides)
    runs = (alansim.run(scenario, learner, seed=seed) for seed in range(6))
    # Discard the first run, which loads the compiled kernels.
    return [run.provenance["timings"]["runs"][0]["decision_us"] for run in runs][1:]


if __name__ == "__main__":
    print_table(
        ["µs per request, with", *(f"`{name}`" for name in LEARNERS)],
        (
            [
                case,
                *(
                    format_interval(measure_decision_us(name, overrides), ".1f")
                    for name in LEARNERS
                ),
            ]
            for case, overrides in CASES.items()
        ),
    )
