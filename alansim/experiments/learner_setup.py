"""Builds the initial state of a run: a learner's prepared or saved state."""

import copy
import hashlib
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from alansim.errors import InputError
from alansim.experiments.learner_config import matches_saved_learner, read_saved_learner
from alansim.experiments.run_result import build_table
from alansim.experiments.runner import RunSetup
from alansim.experiments.saved_learner import SavedLearner
from alansim.experiments.writer import TableWriter
from alansim.oracle.references import calibrate
from alansim.random_streams import create_random_stream
from alansim.scenario.scenario import Scenario
from alansim.simulation.agent import LearnerError, wrap_learner_errors
from alansim.simulation.problem import build_problem
from alansim.simulation.simulation import run_pilot
from alansim.workload.encoder import Encoder
from learners import Sees, State
from learners.registry import LearnerSpec

TRAINING_CURVE = "training_loss"
"""A prepared state's array of this name is written with the results and plotted."""


class LearnerPreparer:
    """Calls each learner's `prepare` once for each distinct problem and training seed."""

    def __init__(self) -> None:
        self._states: dict[tuple[Any, int], State | None] = {}
        self._failures: dict[tuple[Any, int], LearnerError] = {}
        self.timings: list[dict[str, Any]] = []
        self._curves: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def build_setup(
        self, scenario: Scenario, spec: LearnerSpec, encoder: Encoder, train_seed: int = 1
    ) -> RunSetup:
        """Return the setup for this learner's runs. Raise `LearnerError` if `prepare` fails."""
        saved = read_saved_learner(scenario)
        if saved and matches_saved_learner(saved, spec):
            assert scenario.settings.saved_learner is not None
            _check_saved_state(scenario, spec, saved)
            frozen = scenario.settings.saved_learner.frozen
            return RunSetup(scenario, spec, saved.encoder, saved.state, frozen)
        if not spec.has_prepare:
            return RunSetup(scenario, spec, encoder)
        problem = build_problem(scenario, encoder, spec.sees)
        practice_fingerprint = problem.practice and problem.practice.fingerprint
        key = (
            spec.learner,
            repr(spec.parameters),
            problem.metafiles,
            problem.n_bits,
            practice_fingerprint,
        )
        if (key, train_seed) not in self._states:
            if failure := self._failures.get((key, train_seed)):
                raise failure
            start_time = perf_counter()
            try:
                with wrap_learner_errors(spec, "to prepare"):
                    state = spec.prepare(problem, create_random_stream(train_seed, "training"))
            except LearnerError as error:
                self._failures[key, train_seed] = error
                raise
            self._states[key, train_seed] = state
            identity_columns = {"learner": spec.name, "train_seed": train_seed}
            self.timings.append(identity_columns | {"prepare_s": perf_counter() - start_time})
            if state and isinstance(curve := state.get(TRAINING_CURVE), np.ndarray):
                digest = hashlib.sha256(repr(key[1:]).encode()).hexdigest()[:8]
                iterations = np.arange(1, curve.size + 1)
                columns = {"problem": [f"p{digest}"] * curve.size, "iteration": iterations}
                self._curves.append(
                    (columns | {"loss": curve.ravel().astype(float)}, identity_columns)
                )
        return RunSetup(scenario, spec, encoder, self._states[key, train_seed])

    def write_training_curves(self, writer: TableWriter) -> None:
        """Write `training.csv`, if any learner has reported a training curve."""
        for columns, identity_columns in self._curves:
            writer.append("training.csv", build_table(columns), identity_columns)


def calibrate_setup(setup: RunSetup) -> RunSetup:
    """Return `setup` with the results of its pilot runs, so that workers do not repeat them."""
    spec = setup.spec
    if spec.sees not in (Sees.LABELS, Sees.EVERYTHING):
        return setup
    calibration = calibrate(setup.scenario, run_pilot, best_fixed=spec.target == "best-fixed")
    return replace(setup, calibration=calibration)


def _check_saved_state(scenario: Scenario, spec: LearnerSpec, saved: SavedLearner) -> None:
    problem = build_problem(scenario, saved.encoder, spec.sees)
    try:
        spec.create_learner(
            problem, create_random_stream(0, "learner"), copy.deepcopy(saved.state)
        ).close()
    except Exception as error:
        with scenario.document.locate_errors():
            raise InputError(
                f"{spec.name} cannot load the saved state ({error!r}). It was saved by "
                f"{saved.learner}: use the same parameters.",
                ("saved_learner",),
            ) from None
