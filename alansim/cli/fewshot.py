"""The `fewshot` commands. torch is imported only when a command runs."""

import contextlib
import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from alansim.cli.options import PATH_TYPE, combine_decorators
from alansim.errors import InputError, RunError
lazy from alansim.experiments.store import make_output_path
lazy from learners import meta
lazy from learners.meta.fewshot import plots
lazy from learners.meta.fewshot.folder import Folder, format_json
lazy from learners.meta.fewshot.settings import PRESETS, format_options, resolve


def _parse_comma_list(
    context: click.Context, option: click.Parameter, text: str | None
) -> list[str] | None:
    if text is None:
        return None
    return [item.strip() for item in text.split(",") if item.strip() not in ("", "none")]


_task_options = combine_decorators(
    click.option("--ways", type=int, help="Classes in a task.  [default: 5]"),
    click.option("--shots", type=int, help="Support examples per class.  [default: 5; sine 10]"),
    click.option(
        "--queries",
        type=int,
        help="Query examples per class.  [default: 15; Omniglot 5; sine 10]",
    ),
)
_test_options = combine_decorators(
    click.option("--test-tasks", type=int, help="Number of test tasks.  [default: 600]"),
    click.option(
        "--test-steps", type=int, help="Inner steps at test time.  [default: --steps; sine 10]"
    ),
    click.option("--device", metavar="cpu|cuda", help="[default: cpu]"),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
)
_training_options = combine_decorators(
    click.option("--workers", metavar="N|auto", help="Training processes.  [default: auto]"),
    click.option(
        "--cpu-minutes",
        type=click.FloatRange(min=0, min_open=True),
        default=math.inf,
        help="Stop at the last checkpoint within this total training CPU time.",
    ),
    click.option("--no-plot", is_flag=True, help="Do not write plots."),
)
_existing_run_options = combine_decorators(
    click.argument("directory", metavar="FOLDER", type=PATH_TYPE),
    click.option("--data", metavar="PATH", help="The image directory, if it has moved."),
    click.option("--lists", metavar="PATH", help="The split list directory, if it has moved."),
)


@click.group()
def fewshot() -> None:
    """Train and test the few-shot methods on sines and images.

    Start with `alansim fewshot train sine -m maml`.
    """


@fewshot.command("train")
@click.argument("data")
@click.option(
    "-m",
    "--method",
    metavar="NAME",
    help="laanil (default), mlo-maml, maml, fomaml, anil, pretrained, meta-sgd, protonet, "
    "matching-net or siamese.",
)
@click.option("--preset", metavar="NAME", help="A paper's settings: see `fewshot presets`.")
@click.option(
    "--out",
    "output_directory",
    type=PATH_TYPE,
    help="An empty output directory.  [default: a new one under results/]",
)
@click.option("--seed", type=int, help="Seeds the weights and training tasks.  [default: 1]")
@_task_options
@click.option("--amplitude", type=float, help="The maximum sine amplitude.  [default: 5]")
@click.option(
    "--split", metavar="given|random", help="Use the data set's splits, or split classes randomly."
)
@click.option("--lists", metavar="PATH", help="A directory with train.txt, val.txt and test.txt.")
@click.option(
    "--size", type=int, help="Image height and width in pixels.  [default: 32; Omniglot 28]"
)
@click.option("--channels", type=int, help="1 or 3.  [default: 3; Omniglot 1]")
@click.option(
    "--augment",
    metavar="A,B",
    callback=_parse_comma_list,
    help="turn, flip, rotate, scale or shift.  [default: none; Omniglot turn]",
)
@click.option("--backbone", metavar="NAME", help="mlp, cnn4 (default for images), vgg or resnet12.")
@click.option("--width", type=int, help="The first layer's width.  [default: 64; sine 40]")
@click.option("--steps", type=int, help="Inner steps in training.  [default: 5; meta-sgd 1]")
@click.option("--inner-rate", type=float, help="[default: about 0.1, less if wide; sine 0.01]")
@click.option("--outer-rate", type=float, help="[default: 0.001; laanil on images 0.009]")
@click.option("--decay/--no-decay", default=None, help="Decay the outer rate on a cosine schedule.")
@click.option("--weight-decay", type=float, help="laanil's L2 penalty.")
@click.option(
    "--sigma",
    type=float,
    help="mlo-maml switches to second order below this mean absolute meta-gradient.",
)
@click.option(
    "--earliest-switch", type=float, help="The earliest switch, as a fraction of training."
)
@click.option("--latest-switch", type=float, help="The latest switch, as a fraction of training.")
@click.option(
    "--anneal",
    type=float,
    help="The fraction of training from which mlo-maml uses only the last step's loss.",
)
@click.option("--iterations", type=int, help="Outer steps.  [default: 2000; sine 5000]")
@click.option("--batch", type=int, help="Tasks in an outer step.  [default: 4; sine 25]")
@click.option(
    "--checkpoint-every", type=int, help="Iterations between checkpoints.  [default: 100; sine 250]"
)
@click.option(
    "--validation-tasks", type=int, help="Validation tasks per checkpoint.  [default: 100]"
)
@_test_options
@_training_options
def train_experiment(
    data: str,
    output_directory: Path | None,
    cpu_minutes: float,
    no_plot: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Meta-train on DATA, then test on unseen tasks.

    DATA is `sine`, a directory with Omniglot's two parts (zipped or extracted), or a directory with
    one subdirectory per class.
    """
    with _translate_errors():
        settings = resolve(data, **_drop_unset(options))
        output_directory = output_directory or make_output_path(f"fewshot-{settings.method}")
        _train_and_report(Folder.create(output_directory, settings), cpu_minutes, no_plot, as_json)


@fewshot.command("resume")
@_existing_run_options
@_test_options
@_training_options
def resume_experiment(
    directory: Path, cpu_minutes: float, no_plot: bool, as_json: bool, **options: Any
) -> None:
    """Resume training from FOLDER's last checkpoint, then test."""
    with _translate_errors():
        _train_and_report(
            Folder.open(directory, **_drop_unset(options)), cpu_minutes, no_plot, as_json
        )


@fewshot.command("evaluate")
@_existing_run_options
@_task_options
@_test_options
def evaluate_experiment(directory: Path, as_json: bool, **options: Any) -> None:
    """Test FOLDER's last checkpoint. Nothing is written."""
    with _translate_errors():
        # Default to the CPU, since this machine may lack the GPU used in training.
        run = Folder.open(
            directory, **{"device": "cpu", "validation_tasks": 0} | _drop_unset(options)
        )
        _print_result(run, run.test(), as_json)


@fewshot.command("plot")
@click.argument("directories", metavar="FOLDERS...", nargs=-1, required=True, type=PATH_TYPE)
@click.option(
    "--out",
    "output_directory",
    type=PATH_TYPE,
    help="The output directory.  [default: FOLDERS, if only one]",
)
@click.option("--format", "suffix", type=click.Choice(["png", "svg", "pdf"]), default="png")
def plot_experiments(
    directories: tuple[Path, ...], output_directory: Path | None, suffix: str
) -> None:
    """Plot the training curves and sine fits of FOLDERS."""
    if output_directory is None and len(directories) > 1:
        raise InputError(
            f"--out is required to plot more than one directory, got {len(directories)}."
        )
    with _translate_errors():
        for path in plots.plot_experiments(directories, output_directory or directories[0], suffix):
            click.echo(path)


@fewshot.command("presets")
def list_presets() -> None:
    """List the presets and their equivalent options."""
    with _translate_errors():
        for name, preset in PRESETS.items():
            click.echo(f"{name}\n    {format_options(preset)}")


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    if reason := meta.get_unavailable_reason():
        raise InputError(f"fewshot cannot run: {reason}")
    try:
        yield
    except meta.SetupError as error:
        raise InputError(str(error)) from None
    except meta.TrainingError as error:
        raise RunError(str(error)) from None
    except OSError as error:
        raise RunError(f"{error.filename or 'a file'}: {error.strerror or error}.") from None


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _train_and_report(run: Folder, cpu_minutes: float, no_plot: bool, as_json: bool) -> None:
    resume_hint = f"To resume: alansim fewshot resume {shlex.quote(str(run.path))}"
    try:
        result = run.finish(cpu_minutes)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(resume_hint)
        raise
    _print_result(run, result, as_json)
    if not no_plot:
        plots.plot_experiments([run.path], run.path)
    is_unfinished = run.completed_iterations < run.experiment.settings.iterations
    click.echo(resume_hint if is_unfinished else f"Results are in {run.path}", err=as_json)


def _print_result(run: Folder, result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(format_json(result))
        return
    settings, mean, half_width = run.experiment.settings, result["mean"], result["half_interval"]
    task = f"{settings.ways}-way " * bool(settings.ways) + f"{settings.shots}-shot"
    lines = {"Method": f"{settings.method}, {settings.backbone}, {task}"}
    interval_note = f"(95% interval over {settings.test_tasks:,} tasks)"
    if result["measure"] == "accuracy":
        lines["Test accuracy"] = f"{mean:.2%} ± {half_width:.2%} {interval_note}"
    elif math.isfinite(mean):
        lines["Test MSE"] = f"{mean:.3g} ± {half_width:.2g} {interval_note}"
        lines["By step"] = ", ".join(
            f"{step}: {score:.3g}" for step, score in result["mean_by_step"].items()
        )
    else:
        lines["Test MSE"] = "infinite: the inner steps overshoot. Lower --inner-rate."
    if math.isfinite(mean):
        lines["Variance"] = f"{result['variance']:.3g} over tasks"
    lines["Training"] = (
        f"{run.completed_iterations:,} of {settings.iterations:,} iterations in "
        f"{result['training_cpu_seconds']:,.1f} s of CPU "
        f"({result['training_wall_seconds']:,.1f} s of wall time)"
    )
    for name, text in lines.items():
        click.echo(f"{name:<15}{text}")
