"""Plots of training curves and fitted sine waves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from learners.meta import SetupError
from learners.meta.fewshot.folder import Folder, read_checkpoint, read_settings, require_checkpoint
from learners.meta.fewshot.settings import SINE
from learners.meta.fewshot.sources import MAX_ABS_INPUT
from learners.meta.tasks import TaskBatch
from learners.meta.training import Checkpoint, extract_weights
from learners.support.palette import OKABE_ITO

# The Okabe–Ito palette, which is distinguishable with common colour vision deficiencies.

LINE_STYLES = ("solid", "dashed", "dotted")
EXAMPLE_SINES = ((0.85, 0.6), (0.35, 2.4))
"""The tasks in every fit plot: (amplitude as a fraction of the maximum, phase)."""


def plot_experiments(
    directories: Sequence[Path], output_directory: Path, suffix: str = "png"
) -> list[Path]:
    """Plot the training curves and any sine fits of `directories`. Return the written paths."""
    settings = [read_settings(directory) for directory in directories]
    if len({run_settings.data == SINE for run_settings in settings}) > 1:
        raise SetupError(
            "cannot plot sine and image experiments together, got data "
            f"{sorted({run_settings.data for run_settings in settings})}. "
            "Plot each kind separately."
        )
    names = [run_settings.method for run_settings in settings]
    if len(set(names)) < len(names):
        names = [
            f"{name} ({directory})" for name, directory in zip(names, directories, strict=True)
        ]
    directory_by_name = {
        name.replace("$", r"\$"): directory
        for name, directory in zip(names, directories, strict=True)
    }
    checkpoints = {
        name: require_checkpoint(path, read_checkpoint(path))
        for name, path in directory_by_name.items()
    }
    figures = {"training": plot_training_curves(checkpoints, settings[0].data == SINE)}
    if settings[0].data == SINE:
        runs = {name: Folder.open(path, device="cpu") for name, path in directory_by_name.items()}
        figures["fit"] = plot_sine_fits(runs)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(output_directory / f"{name}.{suffix}", dpi=100)
    return [output_directory / f"{name}.{suffix}" for name in figures]


def plot_training_curves(checkpoints: Mapping[str, Checkpoint], is_regression: bool) -> Figure:
    has_validation = any(
        np.isfinite(checkpoint["history"][:, 2]).any() for checkpoint in checkpoints.values()
    )
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    loss_axes, *validation_axes = figure.subplots(1, 1 + has_validation, squeeze=False)[0]
    switch_points = []
    for index, (name, checkpoint) in enumerate(checkpoints.items()):
        style_index, colour_index = divmod(index, len(OKABE_ITO))
        style = {
            "color": OKABE_ITO[colour_index],
            "linestyle": LINE_STYLES[style_index % len(LINE_STYLES)],
        }
        losses, history = checkpoint["training_loss"], checkpoint["history"]
        bins = np.array_split(np.arange(len(losses)), min(len(losses), 100))
        x = [bin_indices.mean() + 1 for bin_indices in bins]
        y = [losses[bin_indices].mean() for bin_indices in bins]
        loss_axes.plot(x, y, label=name, **style)
        if 0 < (switch_iteration := checkpoint["second_order_from"].item()) < len(losses):
            switch_points.append((switch_iteration, np.interp(switch_iteration, x, y)))
        for axes in validation_axes:
            axes.plot(history[:, 0], history[:, 2], marker=".", **style)
    if switch_points:
        loss_axes.plot(
            *np.transpose(switch_points), "kD", fillstyle="none", label="second order begins"
        )
    loss_axes.set(xlabel="Iteration", ylabel="Query loss in training", yscale="log")
    for axes in validation_axes:
        axes.set(xlabel="Iteration", ylabel=f"Validation {'MSE' if is_regression else 'accuracy'}")
        axes.set_yscale("log" if is_regression else "linear")
        if not is_regression:
            axes.set_ylim(top=min(axes.get_ylim()[1], 1.003))
    for axes in figure.axes:
        axes.locator_params("x", integer=True)
        if axes.get_yscale() == "log":
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def plot_sine_fits(runs: Mapping[str, Folder]) -> Figure:
    """Plot the fit after 0, 1 and 10 steps, with a column per run and a row per example sine."""
    figure = Figure(figsize=(max(6.5, 3 * len(runs)), 4.8), layout="constrained")
    grid = figure.subplots(len(EXAMPLE_SINES), len(runs), sharex=True, sharey="row", squeeze=False)
    for column, (name, run) in zip(grid.T, runs.items(), strict=True):
        experiment = run.experiment
        weights = extract_weights(require_checkpoint(run.path, run.checkpoint))
        rng, x = np.random.default_rng(0), torch.linspace(-MAX_ABS_INPUT, MAX_ABS_INPUT, 200)
        for axes, (relative_amplitude, phase) in zip(column, EXAMPLE_SINES, strict=True):
            assert experiment.settings.amplitude
            support_inputs = torch.tensor(
                rng.uniform(-MAX_ABS_INPUT, MAX_ABS_INPUT, experiment.settings.shots)
            ).float()
            support_targets, true_outputs = (
                relative_amplitude * experiment.settings.amplitude * (inputs + phase).sin()
                for inputs in (support_inputs, x)
            )
            task = TaskBatch._make(
                tensor[None, :, None]
                for tensor in (support_inputs, support_targets, x, true_outputs)
            )
            axes.plot(x, true_outputs, color="#BBBBBB", linewidth=4, label="truth")
            curves = experiment.predict(weights, task, (0, 1, 10))
            for index, label in enumerate(("0 steps", "1 step", "10 steps")):
                style = {"color": OKABE_ITO[2 - index], "linestyle": LINE_STYLES[2 - index]}
                axes.plot(x, curves[index].flatten(), label=label, **style)
            axes.plot(support_inputs, support_targets, "k^", markersize=5, label="shots")
        column[0].set_title(name, fontsize=10)
        column[-1].set_xlabel("x")
    for axes in grid[:, 0]:
        axes.set_ylabel("y")
    legend = grid[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False)
    return figure
