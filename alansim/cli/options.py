"""Options that several commands share."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from alansim.errors import InputError
lazy from alansim.experiments.store import make_output_path
lazy from alansim.scenario.document import parse_value

PATH_TYPE = click.Path(path_type=Path)


def combine_decorators[Command: Callable[..., Any]](
    *decorators: Callable[[Any], Any],
) -> Callable[[Command], Command]:
    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


set_option = click.option(
    "--set",
    "set_values",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a scenario value, as in network.eeps.edge.slots=2. Repeatable.",
)
scenario_argument = combine_decorators(click.argument("scenario"), set_option)
plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="FILE.py",
    help="A file of custom reward terms, routing rules, processes or schedulers. Repeatable.",
)


def _parse_display_names(
    _context: object, _option: object, texts: tuple[str, ...]
) -> dict[str, str]:
    # A learner spec may contain `=` inside its parentheses.
    matches = [re.fullmatch(r"([^=(]+?(?:\(.*?\))?)\s*=(.*)", text) for text in texts]
    if not all(matches):
        raise click.BadParameter(
            f"expected LEARNER=TEXT, as in 'thompson=Thompson sampling', "
            f"got {texts[matches.index(None)]!r}."
        )
    return {match[1].strip(): match[2].strip() for match in matches if match}


name_option = click.option(
    "--name",
    "names",
    multiple=True,
    metavar="LEARNER=TEXT",
    callback=_parse_display_names,
    help="Display name for a learner or a varied key. Repeatable.",
)
display_options = combine_decorators(
    name_option,
    click.option(
        "--time/--no-time",
        default=None,
        help="Plot against seconds.  [default: if an event's epoch differs between runs]",
    ),
    click.option(
        "--smooth",
        type=int,
        metavar="EPOCHS",
        help="Number of epochs pooled per point.  [default: chosen from the noise level]",
    ),
)

_LEARNER_HELP = "A name, NAME(PARAMETER=VALUE, ...) or FILE.py:Class."
_common_options = combine_decorators(
    click.option(
        "--out", type=PATH_TYPE, help="A new or empty directory.  [default: under results/]"
    ),
    click.option("--no-plot", is_flag=True, help="Write no plot and no report."),
    click.option(
        "--load-learner", type=PATH_TYPE, help="Start from a file that --save-learner wrote."
    ),
    click.option("--frozen", is_flag=True, help="Do not update the loaded learner."),
    display_options,
)
single_run_options = combine_decorators(
    click.option("-l", "--learner", help=f"{_LEARNER_HELP}  [default: the scenario's]"),
    click.option("--seed", type=click.IntRange(0), help="[default: the scenario's]"),
    _common_options,
    click.option(
        "--save-learner", type=PATH_TYPE, help="Write the learner to this new file at the end."
    ),
)
study_options = combine_decorators(
    set_option,
    plugin_option,
    click.option("-l", "--learner", "learners", multiple=True, help=f"{_LEARNER_HELP} Repeatable."),
    click.option("--seeds", type=click.IntRange(1), help="Number of seeds.  [default: 10]"),
    click.option("--first-seed", type=click.IntRange(0), help="[default: the scenario's seed]"),
    click.option("--train-seeds", type=click.IntRange(1), help="Number of meta-training seeds."),
    click.option("--jobs", type=click.IntRange(1), help="Number of processes.  [default: auto]"),
    click.option("--scheduler", metavar="ADDRESS", help="Send the runs to this Dask scheduler."),
    click.option("--resume", is_flag=True, help="Finish the study in --out."),
    _common_options,
)


def build_api_arguments(
    scenario: str, set_values: Iterable[str], out: Path | None, no_plot: bool, **option_values: Any
) -> dict[str, Any]:
    """Convert the options of `run`, `compare`, `sweep` or `live` to the API's keyword arguments.

    Without `--out` or `--resume`, `out` is a new directory that is named after `scenario`.
    Unset options are omitted, so that the API's defaults apply.
    """
    if not (out or option_values.get("resume")):
        out = make_output_path(Path(scenario).stem)
    arguments = {name: value for name, value in option_values.items() if value is not None}
    return arguments | {
        "set": parse_assignments(set_values, "--set"),
        "out": out,
        "plot": not no_plot,
    }


def parse_assignments(texts: Iterable[str], option: str, as_lists: bool = False) -> dict[str, Any]:
    """Parse the `KEY=VALUE` texts of `option`, with values in a scenario file's YAML syntax."""
    values: dict[str, Any] = {}
    for text in texts:
        key, separator, value = (part.strip() for part in text.partition("="))
        if not (key and separator):
            value_format = "A,B,C" if as_lists else "VALUE"
            raise InputError(f"{option} must be KEY={value_format}, got '{text}'.")
        if key in values and as_lists:
            raise InputError(f"{option} is given twice for this key. Remove one.", (key,))
        values.pop(key, None)  # The last assignment wins, and is applied last.
        values[key] = parse_value(f"[{value}]" if as_lists else value)
    return values
