"""Tables parsed by a regular expression per line: server logs and space-separated columns."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from alansim.readers.traces.rows import Blocks, InputTable
from alansim.schema.trace import TableSpec
from learners.arrays import Indices

_QUOTED_TEXT = r'(?:[^"\\]|\\.)*'
SPACED_CELL = rf'"{_QUOTED_TEXT}"\S*|[^\s"]\S*'
"""A space-separated cell. A quoted cell may contain spaces."""
_COMMON_LOG_PATTERN = (
    r"(?:, ?[^\s,]+)* \S+ (?P<user>[^\[]+) \[(?P<time>[^\]]+)\] "
    rf'"(?P<request>{_QUOTED_TEXT}|[^\[]*?)" (?P<status>\d{{3}}|-) (?P<bytes>\d+|-)'
)
"""Older servers leave quotes in a request unescaped. A `[` would start the next line's time."""
_ELB_PATTERN = (
    r"(?P<time>\d{4}-\S+Z) \S+ (?P<host>\S+):\d+ \S+ \S+ (?P<backend_s>\S+) \S+ (?P<status>\S+) "
    rf'\S+ (?P<received_bytes>\d+) (?P<bytes>\d+) "(?P<request>{_QUOTED_TEXT})"'
)
_HAPROXY_PREFIX = (
    r"(?:[^\[]*\[\d+\]: )?(?P<host>\S+):\d+ \[(?P<time>[^\]]+)\] \S+ (?P<backend>\S+) "
)
_LOG_PATTERNS = {
    "Apache virtual-host": rf"[\w.-]+(?::\d+)? (?P<host>[\w-]*[.:][^\s,]+){_COMMON_LOG_PATTERN}",
    "common or combined": rf"(?:[\w.-]+:\d+ )?(?P<host>[^\s,]+){_COMMON_LOG_PATTERN}",
    "ALB": rf"[a-z]\w* {_ELB_PATTERN}",
    "ELB": _ELB_PATTERN,
    "HAProxy": _HAPROXY_PREFIX
    + r"(?:-?\d+/){4}\+?(?P<total_ms>\d+) (?P<status>-?\d+) \+?(?P<bytes>\d+)",
    "HAProxy TCP": _HAPROXY_PREFIX + r"(?:-?\d+/){2}\+?(?P<total_ms>\d+) \+?(?P<bytes>\d+)",
}
_HAPROXY_MESSAGE = (
    r"^(?:[^\[]*\[\d+\]: )?"
    r"(?:\S+:\d+ \[[^\]]+\] \S+/\S+: |(?:Proxy|(?:Backup )?Server|Stopping|backend) "
    r"|\[(?:NOTICE|WARNING|ALERT)\] )"
)
"""HAProxy's error format, used for a failed handshake, and its status messages."""
_ALB_ARRIVAL_INDEX = 15
"""The column index of `request_creation_time`, the ninth field after the request."""
_MISSING_VALUES = {"bytes": "-", "backend_s": "-1"}
"""These cells count as 0: a reply with no body, and a request that no target answered."""


class RegexTable(InputTable):
    """`pattern` has a named group per column; `extra_patterns` match the trailing columns."""

    pattern: str
    extra_patterns: Sequence[str] = ()
    mismatch_message: str

    def iter_blocks(self, column_indices: Sequence[int]) -> Blocks:
        extra_count = max(column_indices) + 1 + len(self.extra_patterns) - len(self.headings)
        pattern = rf"^{self.pattern}{''.join(self.extra_patterns[: max(extra_count, 0)])}(?:\s|$)"
        names = re.findall(r"\?P<(\w+)>", pattern)
        # Each capturing group slows the match.
        selected_names = {names[index] for index in column_indices}
        pattern = re.sub(
            r"\?P<(\w+)>", lambda match: match[0] if match[1] in selected_names else "?:", pattern
        )
        for line_numbers, lines in self.iter_line_blocks():
            matches = pc.extract_regex(lines.view("binary"), pattern)  # Bytes match faster.
            if matches.null_count:
                invalid_index = pc.index(matches.is_null(), True).as_py()
                raise self.make_error(
                    f"'{lines[invalid_index].as_py()[:80]}' {self.mismatch_message}",
                    line_numbers[invalid_index],
                )
            cells = {index: matches.field(names[index]).view("string") for index in column_indices}
            for name in selected_names & _MISSING_VALUES.keys():
                column = cells[index := names.index(name)]
                cells[index] = pc.if_else(pc.equal(column, _MISSING_VALUES[name]), "0", column)
            yield line_numbers, cells


class SpaceSeparatedTable(RegexTable):
    def __init__(
        self,
        path: Path,
        spec: TableSpec,
        headings: list[str],
        skipped_line_count: int,
        cell_pattern: str,
    ):
        super().__init__(path, spec, headings, skipped_line_count)
        hint = ", or add `format: quoted` if quoted cells contain spaces" * (
            cell_pattern != SPACED_CELL
        )
        self.mismatch_message = (
            f"does not have {len(headings)} cells. Correct or delete the line{hint}."
        )
        self.pattern = r"\s+".join(f"(?P<c{i}>{cell_pattern})" for i in range(len(headings))) + "$"


class W3CLog(SpaceSeparatedTable):
    """A W3C extended log or a Zeek log. A `#Fields` line names the columns."""

    FIELDS_LINE = re.compile(r"^#(?:Fields: *|fields\t)(\w.*)", re.MULTILINE)

    def iter_text_blocks(self) -> Iterator[str]:
        for text in super().iter_text_blocks():
            if any(fields.split() != self.headings for fields in self.FIELDS_LINE.findall(text)):
                raise self.make_error(
                    f"the `#Fields:` lines differ from the first, {self.headings}. Split the file "
                    "where they change."
                )
            yield text


class AccessLog(RegexTable):
    """A server's access log. Fields after the format's standard ones are unnamed columns."""

    def __init__(
        self, path: Path, spec: TableSpec, head_lines: Sequence[str], format_name: str
    ) -> None:
        regex = re.compile(_LOG_PATTERNS[format_name])
        suffixes = [
            line[match.end() :] for line in head_lines if (match := regex.match(line[:5000]))
        ]
        extra_count = min(
            max((len(re.findall(SPACED_CELL, suffix)) for suffix in suffixes), default=0), 50
        )
        super().__init__(path, spec, [*regex.groupindex, *[""] * extra_count])
        self.mismatch_message = (
            f"is not in the {format_name} log format. Correct or delete the line."
        )
        self.pattern = regex.pattern
        # nginx's further fields are often written as `rt=0.100`.
        self.extra_patterns = [
            rf"(?:\s+(?:\w+=)?(?P<c{i}>{SPACED_CELL}))?" for i in range(extra_count)
        ]
        self._format_name = format_name
        if format_name in ("ELB", "HAProxy", "HAProxy TCP"):
            self.start_columns = ["time"]
        elif format_name == "ALB" and len(self.headings) > _ALB_ARRIVAL_INDEX:
            self.headings[_ALB_ARRIVAL_INDEX] = "request_creation_time"
            self.start_columns, self.end_columns = ["request_creation_time"], ["time"]
        self.implied_columns = {
            "time": [*self.start_columns, "time"][0],
            "size": "bytes",
            "client": "host",
        }

    def iter_line_blocks(self) -> Iterator[tuple[Indices, Any]]:
        message_count = 0
        for line_numbers, lines in super().iter_line_blocks():
            if self._format_name.startswith("HAProxy"):
                is_message = pc.match_substring_regex(lines, _HAPROXY_MESSAGE).to_numpy(False)
                message_count += int(is_message.sum())
                line_numbers, lines = line_numbers[~is_message], lines.filter(~is_message)
            yield line_numbers, lines
        if message_count:
            self.notes["connection errors and status messages, skipped"] = f"{message_count:,}"


def detect_log_format(head_lines: Sequence[str], by_position: bool) -> str | None:
    """Return the log format of `head_lines`, or None. `by_position` excludes ELB and HAProxy."""
    lines = [line.strip()[:5000] for line in head_lines if not re.match(_HAPROXY_MESSAGE, line)][
        :10
    ]
    for format_name, pattern in list(_LOG_PATTERNS.items())[: 2 if by_position else None]:
        is_match = [bool(re.match(pattern, line)) for line in lines if line and line[0] != "#"]
        if any(is_match) and (all(is_match) or "virtual" not in format_name):
            return format_name
    return None
