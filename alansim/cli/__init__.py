"""The `alansim` command. Imports are lazy, to minimise the start-up time of `--help`."""

import atexit
import gc
import signal
import sys
from typing import Any

import click

from alansim.cli import fewshot, live, plugins, results, scenarios, studies
from alansim.errors import InputError, RunError
from alansim.version import __version__


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, RunError) as error:
            message, exit_code = f"Error: {error}", 2 if isinstance(error, InputError) else 1
            notes = getattr(error, "__notes__", [])
        except KeyboardInterrupt as interrupt:
            message, exit_code, notes = "Interrupted.", 130, getattr(interrupt, "__notes__", [])
        click.echo("\n".join([message, *notes]), err=True)
        raise click.exceptions.Exit(exit_code)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="alansim")
def cli() -> None:
    """Which learner should choose the service for each request in an edge network?

    Start with `alansim run bandwidth`, then `alansim compare misleading`.
    """


for command in (
    *(studies.run, studies.compare, studies.sweep, results.plot, results.table),
    *(scenarios.validate, scenarios.init, plugins.list_learners, plugins.check_learner),
    *(live.profile, live.live, fewshot.fewshot),
):
    cli.add_command(command)


def main() -> None:
    # Handle SIGTERM, as sent by a job scheduler, like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Handle SIGHUP likewise, unless `nohup` has set it to be ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Cyclic garbage collection during imports and at exit would take 20% of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    cli(prog_name="alansim")
