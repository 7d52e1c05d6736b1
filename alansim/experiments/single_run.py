"""`run`: one learner on one seed, with every request recorded, and its reference runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from alansim.errors import InputError
from alansim.experiments import provenance
from alansim.experiments.columns import make_identity_columns
from alansim.experiments.learner_config import check_learner_compatibility, check_saved_is_used
from alansim.experiments.learner_setup import LearnerPreparer
from alansim.experiments.network_metrics import describe_network
from alansim.experiments.run_result import RunResult, build_table
from alansim.experiments.runner import Runner, RunSetup
from alansim.experiments.saved_learner import SavedLearner
from alansim.experiments.store import Store
from alansim.experiments.writer import TableWriter
from alansim.model.measures import get_column_labels
from alansim.plugins import PluginLike, list_plugins
from alansim.scenario.scenario import Scenario
from alansim.simulation.loading import load
from alansim.simulation.request_log import Records
from alansim.workload.encoder import Encoder
from learners import registry
from learners.registry import LearnerSpec
from learners.support.progress import show_progress

REFERENCE_LEARNERS = ("oracle", "random")


def run_single(
    scenario: Scenario,
    spec: LearnerSpec,
    store: Store,
    command: str,
    keep_state: bool,
    progress: bool,
) -> SavedLearner:
    """Run `spec` and write its files. Return the final learner, with its state if `keep_state`."""
    check_saved_is_used(scenario, [spec])
    check_learner_compatibility(scenario, [spec])
    seed, preparer, names = scenario.settings.seed, LearnerPreparer(), get_column_labels(scenario)
    setup = replace(
        preparer.build_setup(scenario, spec, Encoder.from_scenario(scenario)), sampled_seed=seed
    )
    with TableWriter(store) as writer:

        def write_requests(records: Records) -> None:
            text_columns: dict[str, Any] = {key: (records[key], names[key]) for key in names}
            writer.append("requests.parquet", build_table(records | text_columns))

        runner = Runner(setup, seed, [write_requests])
        with show_progress(spec.name, runner.epoch_count, "epochs", progress) as update_progress:
            result = runner.run(update_progress, keep_state)
    write_run(store, setup, preparer, result, command, {})
    return SavedLearner(spec.name, spec.parameters, scenario.choices, setup.encoder, runner.state)


def write_run(
    store: Store,
    setup: RunSetup,
    preparer: LearnerPreparer,
    result: RunResult,
    command: str,
    extra_provenance: dict[str, Any],
) -> None:
    """Write every file of a run except `requests.parquet`."""
    scenario, spec, seed = setup.scenario, setup.spec, setup.scenario.settings.seed
    identity_columns = make_identity_columns(spec, seed)
    with TableWriter(store) as writer:
        for name, table in result.tables.items():
            writer.append(name, table, identity_columns)
        preparer.write_training_curves(writer)
    store.write_json("network.json", describe_network(scenario))
    store.write_json(
        "summary.json", identity_columns | {"addition": spec.addition} | result.summary
    )
    provenance.write_scenario(store, scenario, seed=seed, learner=spec.name)
    timings = {"prepare": preparer.timings, "runs": [identity_columns | result.timings]}
    run_provenance = {
        "edges": setup.encoder.edges,
        "contents": writer.contents,
        "timings": timings,
    } | extra_provenance
    store.write_json(
        provenance.PROVENANCE_FILE,
        provenance.build_provenance("run", scenario, [spec], command) | run_provenance,
    )


def load_stored_scenario(store: Store, plugins: Sequence[PluginLike]) -> Scenario:
    """Load the scenario of the run in `store`. Raise InputError if it has changed since the run."""
    assert store.path is not None
    stored_provenance = provenance.read_provenance(store)
    scenario = load(store.path / "scenario.yaml", {"saved_learner": None}, plugins=plugins)
    changed_inputs = [
        f"the {kind} {name}"
        for kind, hashes in provenance.describe_plugins(list_plugins(scenario.plugins)).items()
        for name, digest in hashes.items()
        if stored_provenance.get("plugins_sha256", {}).get(kind, {}).get(name, digest) != digest
    ]
    changed_inputs += [
        name
        for name, digest in provenance.hash_script_plugins(scenario).items()
        if stored_provenance.get("script_plugins_sha256", {}).get(name, digest) != digest
    ]
    if provenance.hash_environment(scenario) != stored_provenance["world_sha256"]:
        changed_inputs.append("scenario.yaml or an input file")
    if changed_inputs:
        raise InputError(
            f"{changed_inputs[0]} has changed since this run, so the oracle cannot be run on the "
            "same requests. Restore it, or run again.",
            file=store.path,
        )
    return scenario


def run_references(store: Store, target: Store, scenario: Scenario, progress: bool) -> None:
    """Run the oracle and random on the seed of the run in `store`, and write them to `target`."""
    stored_provenance = provenance.read_provenance(store)
    seed, encoder = scenario.settings.seed, Encoder.from_scenario(scenario)
    progress = progress and scenario.n_requests > 200_000
    with TableWriter(target) as writer:
        for spec in (
            registry.find(name)
            for name in REFERENCE_LEARNERS
            if name not in stored_provenance["learners"]
        ):
            if spec.name == "oracle" and provenance.uses_idle_oracle(stored_provenance):
                spec = replace(registry.find("idle-oracle"), name=spec.name)
            runner = Runner(RunSetup(scenario, spec, encoder), seed)
            with show_progress(
                spec.name, runner.epoch_count, "epochs", progress
            ) as update_progress:
                result = runner.run(update_progress)
            writer.append(
                "references.csv", result.tables["epochs.csv"], make_identity_columns(spec, seed)
            )
