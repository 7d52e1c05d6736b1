"""An experiment's output directory: training, resuming and testing."""

import contextlib
import csv
import hashlib
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learners.meta import SetupError, cache, parallel
from learners.meta.fewshot.experiment import FewShotExperiment, summarise_scores
from learners.meta.fewshot.settings import (
    SINE,
    FewShotSettings,
    format_option_name,
    validate_settings,
)
from learners.meta.training import Checkpoint, IterationResult, check_shapes, extract_weights
from learners.support.files import open_atomic
from learners.support.progress import show_progress

SETTINGS_FILENAME = "settings.json"
CHECKPOINT_FILENAME = "checkpoint.safetensors"
RESULT_FILENAME = "result.json"
HISTORY_COLUMNS = ("iteration", "loss", "validation", "cpu_seconds", "wall_seconds")
"""The columns of a checkpoint's `history` array, which has one row per checkpoint."""
OVERRIDABLE_SETTINGS = {
    "data",
    "lists",
    "workers",
    "device",
    "validation_tasks",
    "test_tasks",
    "test_steps",
}
"""The settings that may differ from those that a checkpoint was trained with."""


class _CpuLimitReachedError(Exception):
    pass


class Folder:
    """An experiment's output directory. Construct it with `create` or `open`, then call `finish`.

    Attributes:
        path: The directory.
        experiment: The training job and its data.
        checkpoint: The latest checkpoint, or None if none has been saved.

    Examples:
        >>> import tempfile
        >>> from learners.meta.fewshot.settings import resolve
        >>> settings = resolve("sine", method="anil", iterations=2, test_tasks=2)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     result = Folder.create(Path(directory), settings).finish()
        >>> result["measure"], result["iterations"]
        ('mse', 2)
    """

    def __init__(
        self, path: Path, experiment: FewShotExperiment, checkpoint: Checkpoint | None
    ) -> None:
        self.path, self.experiment, self.checkpoint = path, experiment, checkpoint

    @classmethod
    def create(cls, path: Path, settings: FewShotSettings) -> "Folder":
        """Create an experiment and write its settings to `path`.

        Args:
            path: The output directory, which must be empty or not exist.
            settings: The settings, as returned by `resolve`.

        Returns:
            The untrained experiment.

        Raises:
            SetupError: `path` is not empty or not writable, or the settings or data are invalid.
                Nothing is written if validation fails.
        """
        if (path / SETTINGS_FILENAME).exists():
            raise SetupError(
                f"{path}: the directory already contains an experiment. Choose another --out, or "
                f"resume with: alansim fewshot resume {path}"
            )
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise SetupError(f"--out must be an empty or new directory, got {path}.")
        experiment = FewShotExperiment(settings)
        try:
            if experiment.sources.classes:
                _write_json(path / "splits.json", experiment.sources.classes)
            _write_json(path / SETTINGS_FILENAME, experiment.settings.model_dump(exclude_none=True))
        except OSError as error:
            raise SetupError(f"{path}: cannot write to the directory ({error.strerror}).") from None
        return cls(path, experiment, None)

    @classmethod
    def open(cls, path: Path, **changes: Any) -> "Folder":
        """Open an existing experiment.

        Args:
            path: A directory written by `create` or `alansim fewshot train`.
            **changes: Settings to override. They are not written to `settings.json`.

        Returns:
            The experiment at its latest checkpoint.

        Raises:
            SetupError: A file is missing or corrupt, an override is invalid, or the checkpoint was
                trained with different settings or data.
        """
        saved_settings, checkpoint = read_settings(path), read_checkpoint(path)
        if "data" in changes and (changes["data"] == SINE) != (saved_settings.data == SINE):
            raise SetupError(
                f"{path}: --data must be of the same kind (sine or images) as the training data "
                f"{saved_settings.data!r}, got {changes['data']!r}."
            )
        experiment = FewShotExperiment(saved_settings.apply_overrides(**changes))
        if checkpoint is not None:
            try:
                check_shapes(extract_weights(checkpoint), experiment.job.initialise_weights())
            except SetupError as error:
                raise SetupError(f"{path / CHECKPOINT_FILENAME}: {error}") from None
            _check_origin(path, checkpoint, saved_settings, experiment)
        return cls(path, experiment, checkpoint)

    @property
    def completed_iterations(self) -> int:
        """The number of training iterations in the latest checkpoint."""
        return 0 if self.checkpoint is None else len(self.checkpoint["training_loss"])

    def train(self, cpu_minutes: float = math.inf) -> None:
        """Train from the latest checkpoint, saving new checkpoints and `training.csv`.

        Args:
            cpu_minutes: The limit on total training CPU time, including earlier calls. Training
                stops at the last checkpoint within the limit, but always saves at least one.

        Raises:
            TrainingError: Training diverged or a worker failed.
        """
        experiment, settings = self.experiment, self.experiment.settings
        history = [] if self.checkpoint is None else self.checkpoint["history"].tolist()
        origin = np.frombuffer(json.dumps(_compute_origin(settings, experiment)).encode(), np.uint8)
        checkpoint_time = time.perf_counter()

        def handle_iteration(result: IterationResult) -> None:
            nonlocal checkpoint_time
            update_progress(result.completed_iterations, f"loss {result.loss:.3f}")
            if result.checkpoint is None:
                return
            cpu_seconds, wall_seconds = history[-1][-2:] if history else (0.0, 0.0)
            cpu_seconds += result.cpu_seconds
            if cpu_seconds > 60 * cpu_minutes and history:
                raise _CpuLimitReachedError
            loss = result.checkpoint["training_loss"][self.completed_iterations :].mean()
            validation_score = self._compute_validation_score(result.checkpoint)
            previous_time, checkpoint_time = checkpoint_time, time.perf_counter()
            history.append(
                [
                    result.completed_iterations,
                    loss,
                    validation_score,
                    cpu_seconds,
                    wall_seconds + checkpoint_time - previous_time,
                ]
            )
            self.checkpoint = result.checkpoint | {"history": np.array(history), "origin": origin}
            cache.write_arrays(
                self.path / CHECKPOINT_FILENAME, self.checkpoint, settings.model_dump_json()
            )

        if self.completed_iterations < settings.iterations:
            with (
                show_progress(
                    f"Meta-training {settings.method}", settings.iterations, "iterations"
                ) as update_progress,
                contextlib.suppress(_CpuLimitReachedError),
            ):
                parallel.train(
                    experiment.job, experiment.n_workers, self.checkpoint, handle_iteration
                )
        with (self.path / "training.csv").open("w", newline="") as file:
            rows = (
                [int(iteration), *("" if value != value else value for value in values)]
                for iteration, *values in history
            )
            csv.writer(file).writerows([HISTORY_COLUMNS, *rows])

    def test(self) -> dict[str, Any]:
        """Evaluate the latest checkpoint on the test tasks, without writing a file.

        Returns:
            The fields of `result.json`. `mean` is the accuracy or the mean squared error, as
            `measure` states, and `half_interval` is the half-width of its 95% interval.

        Raises:
            SetupError: No checkpoint has been saved.
        """
        experiment, settings = self.experiment, self.experiment.settings
        checkpoint = require_checkpoint(self.path, self.checkpoint)
        last_step = experiment.test_steps
        steps = sorted({0, min(1, last_step), last_step}) if settings.data == SINE else [last_step]
        start_time = time.process_time()
        scores = experiment.compute_scores(
            extract_weights(checkpoint), "test", settings.test_tasks, steps
        )
        *_, cpu_seconds, wall_seconds = checkpoint["history"][-1].tolist()
        return {
            "method": settings.method,
            "measure": experiment.metric_name,
            **summarise_scores(scores[-1]),
            "test_tasks": settings.test_tasks,
            "test_steps": last_step,
            "mean_by_step": dict(zip(map(str, steps), scores.mean(1).tolist(), strict=True)),
            "iterations": self.completed_iterations,
            "second_order_from": checkpoint["second_order_from"].item(),
            "training_cpu_seconds": cpu_seconds,
            "training_wall_seconds": wall_seconds,
            "test_cpu_seconds": time.process_time() - start_time,
            "torch": torch.__version__,
        }

    def finish(self, cpu_minutes: float = math.inf) -> dict[str, Any]:
        """Train, test, and write `result.json`.

        Args:
            cpu_minutes: The limit on total training CPU time, as in `train`.

        Returns:
            The fields of `result.json`, as in `test`.

        Raises:
            TrainingError: Training diverged or a worker failed.
        """
        self.train(cpu_minutes)
        result = self.test()
        _write_json(self.path / RESULT_FILENAME, result)
        return result

    def _compute_validation_score(self, checkpoint: Checkpoint) -> float:
        experiment = self.experiment
        if "val" not in experiment.sources.by_split:
            return math.nan
        n_tasks, steps = experiment.settings.validation_tasks, [experiment.test_steps]
        return float(
            experiment.compute_scores(extract_weights(checkpoint), "val", n_tasks, steps).mean()
        )


def read_settings(directory: Path) -> FewShotSettings:
    path = directory / SETTINGS_FILENAME
    try:
        values = json.loads(path.read_bytes())
        if not isinstance(values, dict):
            raise SetupError(f"expected a JSON object, got {type(values).__name__}.")
        return validate_settings(values)
    except OSError:
        raise SetupError(
            f"{directory}: cannot read {SETTINGS_FILENAME}. Pass a directory created by "
            "`alansim fewshot train`."
        ) from None
    except ValueError as error:
        raise SetupError(f"{path}: invalid JSON ({error}). Fix or restore the file.") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Return the checkpoint in `directory`, or None if none has been saved."""
    path = directory / CHECKPOINT_FILENAME
    checkpoint = cache.read_arrays(path)
    if path.exists() and (checkpoint is None or "origin" not in checkpoint):
        raise SetupError(
            f"{path}: the file is corrupt or is not a few-shot checkpoint. Restore it, or delete "
            "it and resume to retrain from the start."
        )
    return checkpoint


def require_checkpoint(directory: Path, checkpoint: Checkpoint | None) -> Checkpoint:
    if checkpoint is None:
        raise SetupError(
            f"{directory}: {CHECKPOINT_FILENAME} does not exist. "
            f"Run: alansim fewshot resume {directory}"
        )
    return checkpoint


def format_json(values: object) -> str:
    """Serialise `values` as JSON. Infinity and NaN, which JSON lacks, become null."""
    finite_values = json.loads(json.dumps(values), parse_constant=lambda _: None)
    return json.dumps(finite_values, indent=2)


def _compute_origin(settings: FewShotSettings, experiment: FewShotExperiment) -> dict[str, Any]:
    """Return the settings that the weights depend on, and a hash of the data."""
    sources = experiment.sources
    data_hash = hashlib.sha256(json.dumps([sources.fingerprint, sources.classes]).encode())
    fixed_settings = settings.model_dump(mode="json", exclude=OVERRIDABLE_SETTINGS)
    return fixed_settings | {"data": data_hash.hexdigest()}


def _check_origin(
    directory: Path,
    checkpoint: Checkpoint,
    saved_settings: FewShotSettings,
    experiment: FewShotExperiment,
) -> None:
    saved_origin = json.loads(checkpoint["origin"].tobytes())
    current_origin = _compute_origin(saved_settings, experiment)
    key = next(
        (key for key in current_origin if saved_origin.get(key) != current_origin[key]), None
    )
    if key == "data":
        raise SetupError(
            f"{experiment.settings.data}: the images or splits differ from those that {directory} "
            "was trained on. Pass the original data with --data, or retrain."
        )
    if key:
        raise SetupError(
            f"{directory / CHECKPOINT_FILENAME}: the checkpoint was trained with "
            f"{format_option_name(key)} {saved_origin.get(key)}, but {SETTINGS_FILENAME} has "
            f"{current_origin[key]}. Restore the setting, or retrain."
        )


def _write_json(path: Path, values: object) -> None:
    with open_atomic(path) as file:
        file.write(f"{format_json(values)}\n".encode())
