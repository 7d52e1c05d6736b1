"""Generates the warnings that are stored with the results of a live run."""

from collections.abc import Iterator

import numpy as np

from alansim.experiments.live_results import MAX_SEND_DELAY
from alansim.live.runner import GRACE_PERIOD, LiveRunner

_MAX_LISTED_CAUSES = 8


def describe_send_delays(runner: LiveRunner) -> str | None:
    """Return a warning if over 1% of the requests were sent late, and otherwise None."""
    delays = runner.send_delays[: runner.driver.sent_count]
    if (late_count := int((delays > MAX_SEND_DELAY).sum())) <= len(delays) / 100:
        return None
    return (
        f"The client missed its send schedule: it sent {late_count:,} of {len(delays):,} requests "
        f"over {MAX_SEND_DELAY * 1000:g} ms late, and the maximum delay was "
        f"{np.nanmax(delays) * 1000:,.0f} ms. Latencies include the delay. Lower the arrival rate, "
        "free a CPU core, or choose a faster learner."
    )


def generate_notes(runner: LiveRunner) -> Iterator[str]:
    """Yield notes on interruptions, unscored or failed requests, and estimated values."""
    if runner.interrupted or runner.error:
        # The error's message is omitted, since a traceback may include a secret.
        cause = f"stopped by {type(runner.error).__name__}" if runner.error else "interrupted"
        note = (
            f"The run was {cause} after {runner.driver.sent_count:,} requests "
            f"of {runner.source.arrivals.request_count:,}."
        )
        if runner.cancelled_count:
            note += (
                f" {runner.cancelled_count:,} had not ended within {GRACE_PERIOD:g} s, "
                "and count as failed."
            )
        yield note
    if unscored_count := int(np.isnan(runner.measurements.get_columns()["reward"]).sum()):
        yield (
            f"{unscored_count:,} requests have no reward, because a reward term failed. The "
            "performance covers the requests before the first of them."
        )
    if delay_note := describe_send_delays(runner):
        yield delay_note
    if causes := runner.failure_counts.most_common():
        parts = [
            f"{count:,} to {name} ({cause})" for (name, cause), count in causes[:_MAX_LISTED_CAUSES]
        ]
        suffix = " and others" * (len(causes) > _MAX_LISTED_CAUSES)
        yield f"Not completed: {', '.join(parts)}{suffix}."
    if runner.driver.term_names & {"short_execution", "long_execution", "energy"}:
        yield "The reward uses slot times, which are estimated from the reply times."
