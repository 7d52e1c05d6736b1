"""Writes access.log.gz beside this file: 30 minutes of a synthetic news site's traffic.

Visitors load a page and then its images. From minute 12 to 18 there is a surge of video requests,
and every five minutes a mirror fetches a batch of archives. Addresses are from the ranges that
RFC 5737 reserves for documentation.
"""

import gzip
import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

START_TIME = datetime(2025, 3, 14, 12, 0, tzinfo=UTC)
DURATION_S = 1800
VISITOR_ADDRESSES = [
    f"{prefix}.{host}" for prefix in ("192.0.2", "198.51.100") for host in range(1, 121)
]
MIRROR_ADDRESS = "203.0.113.7"

LogEntry = tuple[float, str, str, int, int]
"""Time, address, path, status and bytes."""


def generate_arrivals(rng: random.Random, rate: float, start: float, end: float) -> Iterator[float]:
    while (start := start + rng.expovariate(rate)) < end:
        yield start


def get_response_size(path: str, median: int) -> int:
    """Return a response size that is deterministic for `path`."""
    return round(random.Random(path).lognormvariate(math.log(median), 0.5))


def generate_entries(rng: random.Random) -> Iterator[LogEntry]:
    stories = range(1, 41)
    for time in generate_arrivals(rng, 0.9, 0, DURATION_S - 5):
        visitor = rng.choice(VISITOR_ADDRESSES)
        [story] = rng.choices(stories, [1 / rank for rank in stories])
        yield time, visitor, (path := f"/story/{story}"), 200, get_response_size(path, 6_000)
        for image in range(rng.randint(1, 3)):
            path, is_cached = f"/images/{story}-{image}.jpg", rng.random() < 0.15
            response = (304, 0) if is_cached else (200, get_response_size(path, 35_000))
            yield time + rng.uniform(0.1, 2), visitor, path, *response
    for time in generate_arrivals(rng, 2.8, 12 * 60, 18 * 60):
        path = f"/video/part-{rng.randint(1, 30)}.m4s"
        yield time, rng.choice(VISITOR_ADDRESSES), path, 200, get_response_size(path, 160_000)
    for minute in range(2, 30, 5):
        for segment in range(20):
            path = f"/archive/{minute}-{segment}.json"
            yield (
                60 * minute + segment / 2,
                MIRROR_ADDRESS,
                path,
                200,
                get_response_size(path, 300_000),
            )


def format_log(seed: int = 1) -> str:
    return "".join(
        f"{address} - - [{START_TIME + timedelta(seconds=time):%d/%b/%Y:%H:%M:%S %z}] "
        f'"GET {path} HTTP/1.1" {status} {size_bytes or "-"} '
        f'"-" "{"mirror/1.0" if address == MIRROR_ADDRESS else "Mozilla/5.0"}"\n'
        for time, address, path, status, size_bytes in sorted(generate_entries(random.Random(seed)))
    )


if __name__ == "__main__":
    Path(__file__).with_name("access.log.gz").write_bytes(
        gzip.compress(format_log().encode(), mtime=0)
    )
