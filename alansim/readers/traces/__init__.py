"""Readers for request traces and link bandwidth traces."""

from alansim.readers.traces.trace import Trace, read_rate_trace, read_trace
from alansim.schema.trace import RateTraceSpec, TraceSpec

__all__ = ["RateTraceSpec", "Trace", "TraceSpec", "read_rate_trace", "read_trace"]
