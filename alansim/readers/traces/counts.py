"""Expands rows that represent several requests: counts, rates, running totals and batches."""

import re

import numpy as np
import pyarrow as pa

from alansim.errors import InputError
from alansim.random_streams import create_random_stream
from alansim.readers.traces.columns import ColumnReader
from alansim.readers.traces.numbers import parse_numbers
from alansim.readers.traces.rows import MAX_ROWS, Cells, InputTable, factorize, trim_cells
from alansim.schema.trace import TraceSpec
from learners.arrays import Floats, Indices

_COUNT_TYPE_HINT = (
    "Set `count_type` to `interval` if it counts each interval's requests, `rate` if it is "
    "requests per second, `cumulative` if it is a running total, or `batch` if they arrive at once."
)
_AMBIGUOUS_HEADING = r"(?i)total|cumul|^value$|/s|per.?s|[rq]ps"


class CountReader(ColumnReader):
    """Parses request counts: one column or, in wide form, every column from `heading` on."""

    def __init__(self, table: InputTable, heading: str | int, spec: TraceSpec) -> None:
        super().__init__(table, heading, ("count" if spec.count else "counts_from",))
        if not spec.count:  # After numbered intervals, a heading with no number is a total.
            pattern = r"\d" if re.search(r"\d", table.headings[self.column_index]) else "."
            later_headings = list(enumerate(table.headings))[self.column_index + 1 :]
            self.column_indices += [
                i for i, heading in later_headings if re.search(pattern, heading)
            ]
        self._spec = spec
        self._indices: list[Indices] = []
        self._values: list[Floats] = []

    def add_block(self, cells: Cells, first_row: int) -> None:
        texts, text_indices = factorize(
            pa.concat_arrays([cells[index] for index in self.column_indices])
        )
        notation = self.table.spec.decimal or ("comma" if self.table.delimiter == ";" else "point")
        numbers = parse_numbers(trim_cells(pa.array(texts)), notation)
        counts = numbers[text_indices].reshape(len(self.column_indices), -1).T
        is_valid = (counts == counts.round()) | (self._spec.count_type == "rate")
        if (is_invalid := ~((counts >= 0) & (counts < 1e15) & is_valid)).any():
            row, column = np.argwhere(is_invalid)[0]
            self.column_index = self.column_indices[column]
            self.heading = self.table.get_column_name(self.column_index)
            message = "is not a request count (an integer >= 0). Correct it"
            if self._spec.count and 0 < counts[row, column] < 1e15:
                message += ", or set `count_type: rate` if it is requests per second"
            raise self.make_error(first_row + row, f"{message}.")
        # The wide form is sparse, so its zeros are not stored.
        rows, columns = ((counts > 0) | bool(self._spec.count)).nonzero()
        self._indices.append(np.array([first_row + rows, columns]))
        self._values.append(counts[rows, columns])

    def expand_rows(self, times: Floats) -> tuple[Floats, Indices]:
        """Return each request's arrival, uniform within its interval, and its row index."""
        spec = self._spec
        (rows, columns), values = np.hstack(self._indices), np.concatenate(self._values)
        if spec.count_type == "cumulative":
            rows = times.argsort(kind="stable")
            values = self._compute_increments(times[rows], values[rows])
            starts, lengths, rows = times[rows[:-1]], np.diff(times[rows]), rows[1:]
            self.add_note(", a running total, spread at random since the previous row")
        elif spec.count_type == "batch":
            starts, lengths = times, np.zeros(len(times))
            self.add_note(", requests that arrive together")
        else:
            if spec.count and not spec.count_type:
                self._check_count_type(values[times.argsort(kind="stable")])
            interval = self._find_interval(times)
            starts = times if spec.count else columns * interval
            lengths = np.full(len(rows), interval)
            suffix = " and those after it" * (not spec.count)
            if spec.count_type == "rate":  # Rounding the running sum keeps fractional requests.
                values = np.diff((values * interval).cumsum().round(), prepend=0)
                suffix = ", per second"
            self.add_note(f"{suffix}, spread at random over {interval:g} s")
        if window := spec.window:
            overlaps_start = (starts + lengths > window.start) | (starts >= window.start)
            values *= overlaps_start & (starts < (window.end or np.inf))
        if not 0 < (total := values.sum()) <= MAX_ROWS:
            message = (
                f"the counts must sum to between 1 and {MAX_ROWS:,}, got {total:,.0f} requests. "
                "Select a range, as in `window: [0 s, 10 min]`."
            )
            raise InputError(message, self.key)
        counts = values.astype(np.intp)
        arrivals = create_random_stream(0, "counts").random(int(total)) * lengths.repeat(counts)
        arrivals += starts.repeat(counts)
        order = arrivals.argsort(kind="stable" if spec.count_type else None)
        return arrivals[order], rows.repeat(counts)[order]

    def _find_interval(self, times: Floats) -> float:
        steps = np.diff(np.unique(times))
        if not (self._spec.interval or is_on_grid(steps)):
            message = (
                "`interval` cannot be inferred from the times. Set it, as in `interval: 1 min`"
            )
            batch_hint = ", or `count_type: batch` if a row's requests arrive at once"
            raise InputError(f"{message}{batch_hint * bool(self._spec.count)}.", ("interval",))
        if self._spec.count_type == "rate" and not self._spec.interval:
            gap_count = np.count_nonzero(steps > 1.5 * steps.min())
            if gap_count > max(1, len(steps) / 4):
                self.table.warnings.append(
                    f"{gap_count:,} of {len(steps):,} time steps exceed {steps.min():g} s, so the "
                    "series may be staggered. Set `interval` to one series' period."
                )
        return float(self._spec.interval or steps.min())

    def _compute_increments(self, times: Floats, totals: Floats) -> Floats:
        """Return a counter's increase at each row but the first. A decrease is a reset to 0."""
        increments = np.diff(totals)
        if reset_count := np.count_nonzero(increments < 0):
            if reset_count > 1 + len(totals) / 20 or not np.diff(times).all():
                message = (
                    f"{self.heading} decreases at {reset_count:,} of {len(totals):,} rows, so it "
                    "is not one running total. Select one series with `where`."
                )
                raise InputError(message, ("count_type",))
            self.table.notes["resets of the running total"] = f"{reset_count:,}"
        return np.where(increments < 0, totals[1:], increments)

    def _check_count_type(self, values: Floats) -> None:
        """Warn if the heading or a steady increase suggests a rate or a running total."""
        steps = np.diff(values)
        is_increasing = np.count_nonzero(steps > 0) > 3 + 9 * np.count_nonzero(steps < 0)
        if is_increasing or re.search(_AMBIGUOUS_HEADING, self.heading):
            warning = f"{self.heading} may be a running total or a rate. {_COUNT_TYPE_HINT}"
            self.table.warnings.append(warning)


def is_on_grid(steps: Floats) -> bool:
    """Return True if `steps` is non-empty and each is an integer multiple of the smallest."""
    multiples = steps / steps.min(initial=np.inf)
    return len(steps) > 0 and np.allclose(multiples, multiples.round(), 0, 0.01)
