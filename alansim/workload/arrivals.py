"""Arrival times: a unit-rate Poisson process, rescaled by surges and then by a rate schedule."""

import math
from collections import deque

import numpy as np

from alansim.clock import Clock
from alansim.errors import InputError
from alansim.random_streams import create_random_stream
from alansim.rates import RateSchedule
from alansim.readers.traces.trace import MAX_SPAN_SECONDS
from alansim.scenario.checks import MAX_REQUESTS
from alansim.scenario.scenario import Scenario
from alansim.schema import workload as schema
from alansim.schema.events import Surge
from learners.arrays import Floats

MAX_BURSTS = 10_000_000
STEPS_PER_DAY = 1440
_CHUNK_SIZE = 1 << 16


def generate_arrival_times(scenario: Scenario, seed: int) -> Floats:
    """Return the arrival time of each request in a run."""
    request_count, duration = scenario.n_requests, scenario.settings.duration
    if scenario.trace:
        return scenario.trace.arrivals[:request_count]
    if not duration:
        times = _draw_arrival_times(scenario, seed, request_count)
        check_span(times[-1])
        return times
    # Drawing more arrivals does not change the earlier ones.
    request_count += request_count // 16 + 16
    while (times := _draw_arrival_times(scenario, seed, request_count))[-1] < duration:
        if request_count > MAX_REQUESTS:
            message = (
                f"duration {duration:g} s exceeds the limit of {MAX_REQUESTS:,} requests per run. "
                "Reduce it."
            )
            raise InputError(message, ("duration",))
        request_count = min(2 * request_count, MAX_REQUESTS + 1)
    if not (request_count := int(times.searchsorted(duration - Clock(duration).tolerance))):
        message = f"no request arrives within duration {duration:g} s on seed {seed}. Increase it."
        raise InputError(message, ("duration",))
    return times[:request_count]


def _draw_arrival_times(scenario: Scenario, seed: int, request_count: int) -> Floats:
    settings, arrivals = scenario.settings, scenario.settings.workload.arrivals
    assert arrivals is not None
    surges = [event for event in settings.events if isinstance(event, Surge)]
    if arrivals.periodic:
        times = np.arange(request_count, dtype=np.float64)
    else:
        times = create_random_stream(seed, "arrivals").standard_exponential(request_count)
        np.cumsum(times, out=times)
    if arrivals.bursty:
        required_count = times[-1] / min([1.0, *(event.surge for event in surges)])
        schedule = _build_burst_schedule(arrivals.bursty, required_count, seed)
    elif arrivals.daily:
        schedule = _build_daily_schedule(arrivals.daily)
    else:
        schedule = RateSchedule([0, 1e30], [arrivals.mean])
    _apply_surges(times, surges, schedule, settings.epoch_length)
    if arrivals.poisson:
        times /= arrivals.poisson
        return times
    period = arrivals.periodic
    clock = Clock(times[-1] * (period or 0))
    for start in range(0, request_count, _CHUNK_SIZE):
        chunk = times[start : start + _CHUNK_SIZE]
        chunk[:] = (
            clock.correct_rounding(chunk * period) if period else schedule.invert_integral(chunk)
        )
    return times


def check_span(seconds: float) -> None:
    """Raise InputError if `seconds` is too long for the clock to resolve microseconds."""
    if seconds > MAX_SPAN_SECONDS:
        message = (
            f"the arrivals would span {seconds:.3g} s, but the limit is 20 years. "
            "Increase the arrival rate, or reduce `epochs`."
        )
        raise InputError(message, ("workload", "arrivals"))


def compute_mean_rate(scenario: Scenario) -> float:
    """Return the long-run requests per second, excluding surges."""
    if scenario.trace:
        span = scenario.trace.arrivals[scenario.n_requests - 1]
        return float(scenario.n_requests / span) if span else math.inf
    arrivals = scenario.settings.workload.arrivals
    assert arrivals is not None
    return arrivals.mean


def compute_peak_rate(scenario: Scenario) -> tuple[float, str]:
    """Return the peak requests per second, and a phrase that describes when it occurs."""
    if scenario.trace:
        times = scenario.trace.arrivals[: scenario.n_requests]
        window = float(f"{max(1.0, 10 * times[-1] / len(times)):.1g}")
        counts = times.searchsorted(times + window) - np.arange(len(times))
        rate = max(float(counts.max() / window), compute_mean_rate(scenario))
        return rate, f"in the trace's busiest {window:g} s"
    arrivals = scenario.settings.workload.arrivals
    assert arrivals is not None
    rate, descriptions = compute_mean_rate(scenario), []
    if arrivals.bursty:
        rate, descriptions = max(state.rate for state in arrivals.bursty), ["in a burst"]
    elif arrivals.daily:
        rate, descriptions = rate * (1 + arrivals.daily.swing), ["at the busiest time of day"]
    surge = max(
        [1.0, *(event.surge for event in scenario.settings.events if isinstance(event, Surge))]
    )
    return rate * surge, " ".join(descriptions + ["during the surge"] * (surge > 1))


def _build_daily_schedule(daily: schema.DailyCycle) -> RateSchedule:
    """Return mean × (1 + swing × cos(2π (t − peak) ÷ period)) as a piecewise-constant rate."""
    peak = daily.period / 2 if daily.peak is None else daily.peak
    times = np.linspace(0, daily.period, STEPS_PER_DAY + 1)
    midpoints = (times[1:] + times[:-1]) / 2
    cosine = np.cos(2 * np.pi * (midpoints - peak) / daily.period)
    return RateSchedule(times, daily.mean * (1 + daily.swing * cosine))


def _build_burst_schedule(
    states: list[schema.BurstState], required_count: float, seed: int
) -> RateSchedule:
    """Cycle through `states` with exponential durations, to cover `required_count` arrivals."""
    rates = np.array([state.rate for state in states])
    mean_durations = np.array([state.mean_duration for state in states])
    cycle_count = int(required_count / (rates @ mean_durations)) + 16
    while cycle_count * len(states) <= MAX_BURSTS:
        durations = (
            create_random_stream(seed, "bursts").standard_exponential((cycle_count, len(states)))
            * mean_durations
        )
        if (durations @ rates).sum() > required_count:
            return RateSchedule(np.append(0, durations.cumsum()), np.tile(rates, cycle_count))
        cycle_count += cycle_count // 4
    raise InputError(
        f"`bursty` needs about {cycle_count * len(states):,} changes of state, but the limit is "
        f"{MAX_BURSTS:,} per run. Increase `mean_duration`.",
        ("workload", "arrivals", "bursty"),
    )


def _apply_surges(
    times: Floats, surges: list[Surge], schedule: RateSchedule, epoch_length: int
) -> None:
    """Rescale `times` in place after each surge. Earlier surges affect the order of later ones."""

    def get_start(event: Surge) -> float:
        if event.epoch is None:
            return float(schedule.integrate(event.time))
        first_id = (event.epoch - 1) * epoch_length
        return math.inf if first_id >= len(times) else times[first_id] if first_id else 0.0

    by_epoch = deque(
        sorted((surge for surge in surges if surge.epoch), key=lambda surge: surge.epoch or 0)
    )
    by_time = deque(
        sorted((surge for surge in surges if not surge.epoch), key=lambda surge: surge.time or 0)
    )
    factor = 1.0
    while pending := [queue for queue in (by_time, by_epoch) if queue]:
        event = min(pending, key=lambda queue: get_start(queue[0])).popleft()
        start = get_start(event)
        later_times = times[times.searchsorted(start, "right") :]
        later_times -= start
        later_times *= factor / event.surge
        later_times += start
        factor = event.surge
