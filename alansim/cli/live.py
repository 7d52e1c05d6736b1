"""`profile` and `live`: the commands that send requests to real services."""

import re
import warnings
from typing import Any

import click

from alansim.cli import options, studies
from alansim.cli.options import PATH_TYPE
from alansim.errors import InputError
from alansim.live.headers import NAME_PATTERN, Headers
lazy from alansim.live import profiler
lazy from alansim.live.run import SendDelayWarning, run_live


def _parse_headers(_context: object, _option: object, texts: tuple[str, ...]) -> Headers:
    headers: dict[str, Any] = {}
    for position, text in enumerate(texts, start=1):
        # Error messages omit the text, since it may hold a secret.
        match = re.fullmatch(rf"(?:(.+?)=)??\s*({NAME_PATTERN}):(.*)", text, re.ASCII)
        if not match:
            raise InputError(f"cannot parse --header number {position}. Write 'NAME: VALUE'.")
        choice, name, value = match.groups()
        target = headers.setdefault(choice.strip(), {}) if choice else headers
        if not isinstance(target, dict) or name.title() in target:
            raise InputError(f"--header number {position} repeats an earlier name. Remove one.")
        target[name.title()] = value.strip()
    return headers


_endpoint_options = options.combine_decorators(
    click.option(
        "--endpoint",
        "endpoints",
        multiple=True,
        metavar="TYPE=URL",
        help="The URL for a type's requests. With several routes, TYPE@ROUTE=URL. Repeatable.",
    ),
    click.option(
        "--header",
        "headers",
        multiple=True,
        metavar="'[TYPE=]NAME: VALUE'",
        callback=_parse_headers,
        help="An HTTP header for every endpoint, or for one type's. Repeatable.",
    ),
    click.option(
        "--payloads",
        type=PATH_TYPE,
        metavar="DIR",
        help="Send this directory's files instead of synthetic text.",
    ),
)


@click.command()
@options.scenario_argument
@options.plugin_option
@_endpoint_options
@click.option(
    "--calls", type=int, default=100, show_default=True, help="Number of calls per endpoint."
)
@click.option("--out", type=PATH_TYPE, required=True, help="A new file for the measured scenario.")
def profile(
    scenario: str, set_values: tuple[str, ...], endpoints: tuple[str, ...], **option_values: Any
) -> None:
    """Measure real services, and write a scenario with their measured properties.

    Each endpoint receives sequential HTTP POST requests with the workload's sizes.
    """
    overrides = options.parse_assignments(set_values, "--set")
    profile_result = profiler.profile(
        scenario, _parse_endpoints(endpoints), set=overrides, **option_values
    )
    click.echo(f"{profile_result.table.text()}\nScenario: {option_values['out']}")


@click.command()
@options.scenario_argument
@options.plugin_option
@_endpoint_options
@options.single_run_options
def live(scenario: str, endpoints: tuple[str, ...], **option_values: Any) -> None:
    """Run one learner on real services, in real time.

    Each of the scenario's requests is an HTTP POST to the endpoint that the learner chooses.
    Ctrl-C stops the run and saves the requests recorded so far.
    """
    arguments = options.build_api_arguments(scenario, **option_values)
    with warnings.catch_warnings(
        action="ignore", category=SendDelayWarning
    ):  # The summary reports it.
        results = run_live(scenario, _parse_endpoints(endpoints), **arguments)
    studies.print_run_summary(results, arguments["out"], arguments["plot"])


def _parse_endpoints(texts: tuple[str, ...]) -> dict[str, str]:
    urls: dict[str, str] = {}
    for position, text in enumerate(texts, start=1):
        # Error messages omit the text, since it may contain a password.
        match = re.fullmatch(r"(.+?)=\s*(https?://.*)", text, re.IGNORECASE)
        if not match or "://" in match[1]:
            raise InputError(
                f"cannot read --endpoint number {position}. Write TYPE=http://HOST/PATH."
            )
        if (name := match[1].strip()) in urls:
            raise InputError(f"--endpoint is given twice for {name}. Remove one.")
        urls[name] = match[2]
    return urls
