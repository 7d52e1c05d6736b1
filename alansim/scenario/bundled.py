"""Lists and locates the scenarios bundled with the package."""

from pathlib import Path

from alansim.errors import InputError
from learners.parameters import format_suggestion

# A wheel installs them beside this file; a checkout has them at its root.
_PACKAGED_DIRECTORY = Path(__file__).with_name("bundled_scenarios")
SCENARIO_DIRECTORY = (
    _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[2] / "scenarios"
)


def list_names() -> list[str]:
    return sorted(path.stem for path in SCENARIO_DIRECTORY.glob("*.yaml"))


def locate_scenario(scenario: str | Path) -> Path:
    """Return `scenario` as a path if that file exists, or else the bundled scenario's path."""
    path = Path(scenario).expanduser()
    if path.is_file():
        return path
    if str(scenario) in list_names():
        return SCENARIO_DIRECTORY / f"{scenario}.yaml"
    message = f"there is no such file, and no bundled scenario named {str(scenario)!r}."
    raise InputError(f"{message} {format_suggestion(path.stem, list_names())}", file=scenario)
