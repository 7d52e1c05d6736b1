"""The `validate` and `init` commands."""

import re
import shlex
from pathlib import Path
from typing import Any

import click

from alansim.cli import options
from alansim.cli.options import PATH_TYPE
from alansim.errors import InputError
lazy from alansim.experiments.learner_config import check_learner
lazy from alansim.experiments.store import DirectoryStore
lazy from alansim.report.scenario_description import describe_scenario
lazy from alansim.scenario import bundled
lazy from alansim.scenario.template import ScenarioTemplate
lazy from alansim.simulation.loading import load


@click.command()
@options.scenario_argument
@options.plugin_option
def validate(scenario: str, set_values: tuple[str, ...], plugins: tuple[str, ...]) -> None:
    """Validate a scenario, and print a summary of it."""
    loaded_scenario = load(
        scenario, options.parse_assignments(set_values, "--set"), plugins=plugins
    )
    click.echo("\n".join(describe_scenario(loaded_scenario, check_learner(loaded_scenario))))


_COLUMN_DESCRIPTIONS = {
    "time": "arrival times",
    "gap": "interarrival times",
    "end": "end times, with --duration",
    "duration": "durations, which are subtracted unless the times are starts",
    "count": "the number of requests in each interval",
    "rate": "a link's measured rate",
    "size": "sizes",
    "work": "durations or token counts",
    "class": "the requests' classes",
    "client": "client identifiers",
    "time-to-live": "times to live",
    "deadline": "absolute deadlines",
    "bandwidth": "required bandwidths",
    "loss": "loss tolerances",
    "guarantee": "completion guarantees",
}


def _add_mapping_options(command: Any) -> Any:
    for link_property in "loss", "bandwidth", "delay":
        help_text = f"The topology's attribute for a link's {link_property}."
        command = click.option(f"--link-{link_property}", metavar="NAME[:UNIT]", help=help_text)(
            command
        )
    for key, description in reversed(_COLUMN_DESCRIPTIONS.items()):
        command = click.option(f"--{key}", metavar="COLUMN", help=f"For {description}.")(command)
    return command


def _parse_conditions(texts: tuple[str, ...]) -> dict[str, Any]:
    """Convert `--where COLUMN=TEXT` and `--where COLUMN!=TEXT` to the trace's `where`."""
    conditions: dict[str, dict[str, list[str]]] = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+?)\s*(!?=)(.*)", text.strip())):
            raise InputError(f"--where must be COLUMN=TEXT or COLUMN!=TEXT, got '{text}'.")
        column, operator, cell = match.groups()
        condition = conditions.setdefault(column, {})
        condition.setdefault("is" if operator == "=" else "not", []).append(cell.strip())
    return {
        column: condition if "not" in condition else condition["is"]
        for column, condition in conditions.items()
    }


@click.command()
@click.argument("name", required=False)
@click.option(
    "--trace", type=PATH_TYPE, help="Requests or a link's rates: a table or a server's log."
)
@click.option("--topology", help="A network's file, or a name such as sndlib/germany50.")
@_add_mapping_options
@click.option(
    "--where",
    multiple=True,
    metavar="COLUMN=TEXT",
    help="Read only the rows that match COLUMN=TEXT or COLUMN!=TEXT. Repeatable.",
)
@click.option("--key", multiple=True, metavar="KEY=VALUE", help="Any other key of the trace.")
def init(
    name: str | None,
    trace: Path | None,
    topology: str | None,
    where: tuple[str, ...],
    key: tuple[str, ...],
    **column_mapping: str,
) -> None:
    """Write a scenario to edit, as NAME.yaml.

    The name of a bundled scenario gives a copy of it. The default name is `scenario`.

    If an input file is ambiguous, init exits and names the option that resolves the ambiguity. A
    COLUMN is a heading, a 1-based index or `none`, and may end in a unit: `--time ts:ms`.
    """
    column_mapping = {option: value for option, value in column_mapping.items() if value}
    for option in (*column_mapping, *["where"] * bool(where), *["key"] * bool(key)):
        source, required_option = (
            (topology, "topology") if option.startswith("link_") else (trace, "trace")
        )
        if not source:
            raise InputError(f"--{option.replace('_', '-')} requires --{required_option}.")
    name = name or "scenario"
    scenario_path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    if scenario_path.stem in bundled.list_names() and not (trace or topology):
        text = (bundled.SCENARIO_DIRECTORY / f"{scenario_path.stem}.yaml").read_text(
            encoding="utf-8"
        )
        data_files = [
            file
            for file in bundled.SCENARIO_DIRECTORY.glob("data/*")
            if f"data/{file.name}" in text
        ]
        files = {f"data/{file.name}": file.read_bytes() for file in data_files}
    else:
        trace_keys = options.parse_assignments(key, "--key")
        if (
            where
            and trace_keys.setdefault("where", conditions := _parse_conditions(where)) != conditions
        ):
            raise InputError("--where and --key where=... are both given. Remove one.")
        template = ScenarioTemplate(
            scenario_path.parent, trace, topology, column_mapping, trace_keys
        )
        text, files = template.text, {}
        for note in template.notes:
            click.echo(note)
    store = DirectoryStore(scenario_path.parent)
    files = {
        file: content
        for file, content in files.items()
        if not (store.has_file(file) and store.read(file) == content)
    }
    files[scenario_path.name] = text.encode()
    for path in (store.path / file for file in files):
        if path.exists():
            raise InputError("the file exists already. Move it, or use another NAME.", file=path)
    for file, content in files.items():
        store.write(file, content)
    quoted_path = shlex.quote(str(scenario_path))
    click.echo(
        f"Wrote {scenario_path}. Next:\n"
        f"  alansim validate {quoted_path}\n  alansim run {quoted_path}"
    )
