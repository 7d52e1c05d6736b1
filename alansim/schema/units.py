"""Parses quantities with units into seconds, bytes, bit/s, events per second and joules."""

import functools
import math
import re
from dataclasses import dataclass
from fractions import Fraction

# A table and not a library of units: importing one takes as long as the rest of `validate`,
# and it would make bits dimensionless, `mbit` a millibit and `mss` a plural.
_SECONDS_BY_UNIT: dict[str, Fraction | int] = {
    "ns nanosecond nanoseconds": Fraction(1, 10**9),
    "us µs μs usec microsecond microseconds": Fraction(1, 10**6),
    "ms msec msecs millisecond milliseconds": Fraction(1, 1000),
    "s sec secs second seconds": 1,
    "min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86_400,
}
_PREFIXES = {"": 1} | {
    symbol: 1000**power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera"), start=1)
    for symbol in (prefix, prefix[0], prefix[0].upper())
}
_PREFIXES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGT", start=1)}

_UNITS: dict[str, tuple[Fraction | int, int, int, int]] = {"": (1, 0, 0, 0), "Hz": (1, 0, -1, 0)}
"""Each unit's scale factor, and its exponents of bits, seconds and joules."""
_UNITS |= dict.fromkeys(("%", "percent"), (Fraction(1, 100), 0, 0, 0))
_UNITS |= {
    name: (factor, 0, 1, 0) for names, factor in _SECONDS_BY_UNIT.items() for name in names.split()
}
for _prefix, _factor_value in _PREFIXES.items():
    _UNITS |= {_prefix + name: (_factor_value, 1, 0, 0) for name in ("bit", "bits")}
    _UNITS |= {_prefix + name: (8 * _factor_value, 1, 0, 0) for name in ("B", "byte", "bytes")}
    _UNITS[f"{_prefix}bps"] = (_factor_value, 1, -1, 0)
for _prefix, _exponent in {
    "p": -4,
    "n": -3,
    **dict.fromkeys("uµμ", -2),
    "m": -1,
    "": 0,
    "k": 1,
    "M": 2,
}.items():
    _prefix_factor = Fraction(1000) ** _exponent
    _UNITS |= {f"{_prefix}J": (_prefix_factor, 0, 0, 1), f"{_prefix}W": (_prefix_factor, 0, -1, 1)}
    _UNITS[f"{_prefix}Wh"] = (3600 * _prefix_factor, 0, 0, 1)

_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,3})?)?"
    r"\s*(?P<unit>(?:[^\W\d_]{1,20}|%)?(?:\s*/\s*[^\W\d_]{1,20})?)"
)
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-18, 1e18
"""The bounds on a non-zero quantity, which keep sums, products and ratios finite."""


@dataclass(frozen=True)
class Dimension:
    name: str
    unit: str
    example: str
    maximum: float = MAX_MAGNITUDE
    signed: bool = False

    def parse(self, value: object) -> float:
        """Convert `value` to this dimension's unit. Raise ValueError if it is invalid."""
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number. Example: {self.example}.")
        match = _QUANTITY.fullmatch(str(value).strip())
        if not match or not match["number"]:
            raise ValueError(f"'{value}' is not {self.name}. Example: {self.example}.")
        number = Fraction(match["number"])
        if number < 0 and not self.signed:
            raise ValueError(f"'{value}' is negative; it must be >= 0. Example: {self.example}.")
        if number or match["unit"]:  # Zero needs no unit.
            number *= self._get_factor(match["unit"], value)
        if abs(number) > self.maximum:
            raise ValueError(
                f"'{value}' is above {self.maximum:g} {self.unit}".rstrip()
                + f". Example: {self.example}."
            )
        if 0 < abs(number) < MIN_MAGNITUDE:
            raise ValueError(
                f"'{value}' is too small; the minimum is {MIN_MAGNITUDE:g}. Example: "
                f"{self.example}."
            )
        return float(number)

    def get_scale_factor(self, unit: object) -> float:
        """Return the conversion factor of `unit`, such as `ms` or `4 B`."""
        text = str(unit).strip()
        return self.parse(text if re.match(r"[-+.\d]", text) else f"1 {text}")

    def _get_factor(self, unit: str, value: object) -> Fraction:
        if not unit and self.unit:
            raise ValueError(f"'{value}' has no unit. Example: {self.example}.")
        factor = _compute_conversion(unit, self.unit)
        if factor is None:
            raise ValueError(
                f"'{unit}' in '{value}' is not a unit for {self.name}. Example: {self.example}."
            )
        return factor


TIME = Dimension("a time", "s", "20 ms or 1.5 s")
SIZE = Dimension("a size", "B", "60 kB or 480 kbit")
BANDWIDTH = Dimension("a bandwidth", "bit/s", "2 Mbit/s or 250 kB/s")
RATE = Dimension("a rate", "/s", "4/s or 100/min")
SHARE = Dimension("a share", "", "3% or 0.03", maximum=1)
NUMBER = Dimension("a plain number", "", "0.5 or 2")
SIGNED = Dimension("a signed number", "", "0.5 or -2", signed=True)
POWER = Dimension("a power", "W", "45 W or 300 mW")
ENERGY = Dimension("an energy", "J", "2 J or 150 mJ")
ENERGY_PER_BIT = Dimension("an energy per bit", "J/bit", "300 nJ/bit")


@functools.lru_cache(maxsize=256)
def _compute_conversion(unit: str, target: str) -> Fraction | None:
    """Return the exact factor from `unit` to `target`, so that `350 ms` equals `0.35 s`."""
    source_unit, target_unit = _parse_unit(unit), _parse_unit(target)
    return (
        Fraction(source_unit[0], target_unit[0])
        if source_unit and target_unit and source_unit[1:] == target_unit[1:]
        else None
    )


def _parse_unit(unit: str) -> tuple[Fraction | int, ...] | None:
    # A bare `b` is rejected in a size, where it may mean bits or bytes.
    numerator_text, _, denominator_text = re.sub(r"b\s*/", "bit/", unit).partition("/")
    numerator = _UNITS.get(numerator_text.strip())
    denominator = _UNITS.get(denominator_text.strip())
    if not numerator or not denominator:
        return None
    per_second = denominator[1:] == (0, 1, 0) and not numerator[2]
    per_bit = denominator[1:] == (1, 0, 0) and numerator[3]
    if denominator_text and not (per_second or per_bit):
        return None
    return Fraction(numerator[0], denominator[0]), *(
        a - b for a, b in zip(numerator[1:], denominator[1:], strict=True)
    )


def format_range(low: float, high: float) -> str:
    """Format a range, such as `0.25 to 2,000,000`, or one number if `low` equals `high`."""
    ends = (f"{end:,.0f}" if 1e5 <= abs(end) < 1e15 else f"{end:,.6g}" for end in (low, high))
    return " to ".join(dict.fromkeys(ends))
