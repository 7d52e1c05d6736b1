"""The `learners` and `check-learner` commands."""

import inspect
import textwrap
from collections.abc import Iterator

import click

from alansim.errors import InputError, RunError
lazy from learners import checks, registry
lazy from learners.parameters import LearnerSpecError, get_feedback_levels, get_parameters


@click.command("learners")
@click.argument("names", nargs=-1)
def list_learners(names: tuple[str, ...]) -> None:
    """List the learners, with their sources and parameters."""
    for name in names or registry.get_entry_points():
        try:
            lines = list(_describe_learner(name))
        except LearnerSpecError as error:
            if names:
                raise InputError(str(error)) from None
            lines = [name, f"  {error}"]  # List the other learners if one fails to load.
        click.echo("\n".join([*lines, ""]))


def _describe_learner(name: str) -> Iterator[str]:
    spec = None if name in registry.get_entry_points() else registry.find(name)
    learner = spec.learner if spec else registry.load_registered(name)
    parameters = get_parameters(learner)
    values = spec.parameters if spec else {key: p.default for key, p in parameters.items()}
    feedback_level = values["feedback"] if get_feedback_levels(learner) else learner.sees.value
    yield f"{click.style(name, bold=True)}  [sees {feedback_level}]"
    summary = (learner.__doc__ or "").strip().partition("\n\n")[0]
    is_builtin = learner.__module__.startswith("learners.")
    sections = {
        "": summary,
        "Published: " if is_builtin and learner.source else "Source: ": learner.source
        or "alansim; not a published method" * is_builtin,
        "Added by alansim: ": learner.addition(**values),
        "Not available: ": learner.get_unavailable_reason(),
    }
    for label, text in sections.items():
        if text:
            yield textwrap.indent(textwrap.fill(label + " ".join(text.split()), 96), "  ")
    for key, parameter in parameters.items():
        setting = key if values[key] is inspect.Parameter.empty else f"{key}={values[key]}"
        yield f"    {setting:<28} {parameter.valid_values_description}"


@click.command("check-learner")
@click.argument("learner")
def check_learner(learner: str) -> None:
    """Run the checks that every built-in learner passes.

    LEARNER is a name, NAME(PARAMETER=VALUE, ...) or FILE.py:Class.
    """
    try:
        spec = registry.find(learner)
    except LearnerSpecError as error:
        raise InputError(str(error)) from None
    status_colours, failure_count = {"passed": "green", "failed": "red", "skipped": None}, 0
    for result in checks.check(spec):
        status = click.style(f"{result.status:<8}", fg=status_colours[result.status])
        click.echo(f"{status} {result.name}" + f": {result.detail}" * bool(result.detail))
        failure_count += result.status == "failed"
    if failure_count:
        raise RunError(f"{spec.name} failed {failure_count} of the checks.")
