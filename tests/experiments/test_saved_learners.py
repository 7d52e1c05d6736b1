"""Saved learners, and the stored formats that every later release must read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import alansim

RELEASE_FIXTURES = Path(__file__).parent / "formats"


def get_selected_types(results):
    return set(results.requests["proxylet"])


def test_loaded_learner_updates_unless_frozen():
    overrides = {"workload.arrivals.poisson": "1/s"}
    first_run = alansim.run(
        "small.yaml", "custom.py:Counting", set=overrides, save_learner="l.safetensors"
    )
    assert get_selected_types(first_run) == {"slow"}
    load_options = {"set": overrides | {"epochs": 20}, "load_learner": "l.safetensors"}
    assert get_selected_types(alansim.run("small.yaml", "custom.py:Counting", **load_options)) == {
        "middling",
        "fast",
    }
    assert get_selected_types(
        alansim.run("small.yaml", "custom.py:Counting", frozen=True, **load_options)
    ) == {"middling"}


def test_saved_learner_keeps_encoder_edges_and_performance():
    trained = alansim.run("mixed", "thompson", set={"epochs": 30}, save_learner="l.safetensors")
    overrides = {"epochs": 2, "workload.classes.bulk.share": 20}
    transferred = alansim.run(
        "mixed", set=overrides, seed=2, load_learner="l.safetensors", frozen=True
    )
    untrained = alansim.run("mixed", "thompson", set=overrides, seed=2)
    assert (
        transferred.provenance["edges"]
        == trained.provenance["edges"]
        != untrained.provenance["edges"]
    )
    assert transferred.epochs["performance"][0] > 0.85 > 0.6 > untrained.epochs["performance"][0]


def test_loaded_learner_keeps_parameters_and_is_labelled():
    alansim.run("small.yaml", "thompson(exploration=0.01)", save_learner="l.safetensors")
    saved = {"load_learner": "l.safetensors", "frozen": True}
    compared = alansim.compare("small.yaml", ["random", "thompson"], seeds=1, **saved)
    assert "thompson(exploration=0.01) †, loaded and frozen" in compared.table().text()
    changed = alansim.run(
        "small.yaml", set={"learner.exploration": 2}, out="out", plot=False, **saved
    )
    [learner_provenance] = changed.provenance["learners"].values()
    assert learner_provenance["parameters"]["exploration"] == 2
    Path("l.safetensors").unlink()
    assert alansim.load_results("out").table().rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set 'proxylets.other={bandwidth: 1 Mbit/s}'", "only the scenario has other"),
        ("--set encoding.bits_per_field=4", "5 bits per field, not 4"),
        ("-l random", "the file holds thompson"),
        ("--save-learner l.safetensors", "exists already"),
    ],
)
def test_mismatched_saved_learner_is_rejected(run_cli, options, message):
    run_cli("run small.yaml -l thompson --save-learner l.safetensors --no-plot --out first")
    assert message in run_cli(f"run small.yaml --load-learner l.safetensors --no-plot {options}", 2)
    assert "not a saved learner" in run_cli("run small.yaml --load-learner custom.py --no-plot", 2)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "fixture_directory",
    sorted(RELEASE_FIXTURES.glob("*/*/")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_released_results_load_completely(run_cli, fixture_directory):
    shutil.copytree(fixture_directory, "old")
    results = alansim.load_results("old")
    means = results.epochs.groupby([*results.varied, "learner", "seed"], sort=False)["performance"]
    np.testing.assert_allclose(means.mean(), results.summary["performance"])
    simulator_plots = set() if fixture_directory.name == "live" else {"queues", "map", "breakdown"}
    assert {"performance", *simulator_plots} <= set(results.figures())
    assert len(results.requests) == (60 if results.kind == "run" else 0)
    assert results.table().rows
    run_cli("validate old/scenario.yaml")


@pytest.mark.parametrize(
    "file", sorted(RELEASE_FIXTURES.glob("0.1.0/*.safetensors")), ids=lambda path: path.stem
)
def test_learners_saved_by_release_0_1_keep_the_best_choice(file):
    overrides = {"epochs": 2}
    results = alansim.run("small.yaml", set=overrides, load_learner=file, frozen=True)
    assert (results.requests["proxylet"] == "fast").mean() > 0.8


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "file", sorted(RELEASE_FIXTURES.glob("0.2.0/*.safetensors")), ids=lambda path: path.stem
)
def test_learners_saved_by_release_0_2_keep_the_best_choice(file, frozen):
    """Each was trained for 80 epochs with `decide_every: 1`, and chose large@cloud at the end."""
    scenario, overrides = (
        RELEASE_FIXTURES / "0.2.0/run/scenario.yaml",
        {"decide_every": 1, "learner": None},
    )
    requests = alansim.run(
        scenario, set=overrides, seed=2, load_learner=file, frozen=frozen
    ).requests
    is_best = (requests["proxylet"] == "large") & (requests["route"] == "cloud")
    assert is_best.mean() >= (1 if frozen else 0.85)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_stored_scenario_keeps_its_decide_every(run_cli, release):
    file = RELEASE_FIXTURES / release / "run/scenario.yaml"
    assert alansim.load(file).settings.decide_every == 20
    assert alansim.load(file, {"epoch_length": 30}).settings.decide_every == 30
    assert alansim.load(file, {"decide_every": 4}).settings.decide_every == 4
    assert "`decide_every` is 20" in run_cli(f"validate '{file}'")
    assert "`decide_every` is 20" in run_cli(f"run '{file}' --no-plot --out rerun")
    assert alansim.load("rerun/scenario.yaml").settings.decide_every == 20


def test_new_scenario_decides_for_each_request(run_cli):
    assert "decide_every" not in run_cli("run small.yaml --no-plot --out out")
    for file in ("small.yaml", "out/scenario.yaml"):
        assert len(alansim.Simulation(file).offer()) == 1


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_references_can_be_run_for_a_stored_run(release):
    shutil.copytree(RELEASE_FIXTURES / release / "run", "old")
    Path("old/references.csv").unlink(missing_ok=True)
    assert "oracle" in set(alansim.load_results("old").run_references().references["learner"])


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        ("logistic", "ffsfffffffsfsfsfsssfsfffffsffsfsssffffffffffsfffsfffsssfssss"),
        ("snap-drift", "ffffffffffffffffffffsssmsssmsssmssmsmmssmmmmmmmmmmmmmmmmmmmm"),
        ("thompson", "mssmmmssmssmsssmmssssmmsmsmmmsmmmssmmmsmssssssssssssmssssfss"),
    ],
)
def test_released_learners_reproduce_their_choices(learner, expected):
    """`expected` has the initials of release 0.1's choices, across a change of criterion."""
    # The labels match those of the release only when there is no queueing.
    rate = "0.2/s" if learner == "logistic" else "12/s"
    overrides = {"epochs": 6, "workload.arrivals.poisson": rate}
    file = RELEASE_FIXTURES / "0.1.0" / f"{learner}.safetensors"
    results = alansim.run(
        RELEASE_FIXTURES / "0.1.0" / "run" / "scenario.yaml", set=overrides, load_learner=file
    )
    assert "".join(name[0] for name in results.requests["proxylet"]) == "f" * 60 + expected


@pytest.mark.parametrize(
    ("sample", "parameter", "state_key"),
    [
        ("0.1.0/best-fixed", "idle", "totals"),
        ("0.2.0/best-fixed-idle", "idle", "totals"),
        ("0.2.0/thompson-harm", "harm", "means"),
    ],
)
def test_saved_learner_drops_a_removed_parameter_and_keeps_its_state(sample, parameter, state_key):
    file = RELEASE_FIXTURES / f"{sample}.safetensors"
    results = alansim.run(
        file.parent / "run/scenario.yaml",
        set={"learner": None},
        load_learner=file,
        frozen=True,
        save_learner="migrated.safetensors",
    )
    [description] = results.provenance["learners"].values()
    assert parameter not in description["parameters"]
    with safe_open(file, "numpy") as old, safe_open("migrated.safetensors", "numpy") as new:
        np.testing.assert_array_equal(new.get_tensor(state_key), old.get_tensor(state_key))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ("thompson(harm=true)", "'harm' was removed.*load=true"),
        ("best-fixed(idle=true)", "'idle' was removed.*idle-oracle"),
    ],
)
def test_removed_parameter_is_rejected_with_its_replacement(learner, message):
    with pytest.raises(alansim.InputError, match=message):
        alansim.run("small.yaml", learner)


def test_parameter_added_after_saving_takes_former_default():
    alansim.run("small.yaml", "custom.py:Fixed", save_learner="old.safetensors")
    Path("newer.py").write_text(
        "import numpy as np\n"
        "from learners import Learner, Sees\n"
        "class Fixed(Learner):\n"
        "    sees = Sees.NOTHING\n"
        "    former_defaults = {'shift': 0, 'type': 1}\n"
        "    def __init__(self, problem, rng, *, type: int = 0, shift: int = 2):\n"
        "        self.type = type + shift\n"
        "    def select(self, requests):\n"
        "        return np.full(len(requests), self.type)\n"
    )
    assert get_selected_types(
        alansim.run("small.yaml", "newer.py:Fixed", save_learner="new.st")
    ) == {"fast"}
    for learner, file, choice in [
        ("newer.py:Fixed", "old.safetensors", "slow"),
        ("newer.py:Fixed(shift=1)", "old.safetensors", "middling"),
        ("newer.py:Fixed", "new.st", "fast"),
    ]:
        assert get_selected_types(alansim.run("small.yaml", learner, load_learner=file)) == {choice}


def test_newer_formats_are_rejected(run_cli):
    run_cli("run small.yaml -l thompson --save-learner l.safetensors --no-plot --out out")
    file = Path("out/provenance.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    assert "Upgrade alansim" in run_cli("plot out", 2)
    with safe_open("l.safetensors", "numpy") as saved:
        header = json.loads(saved.metadata()["alansim"]) | {"format": 99}
    save_file({}, "new.safetensors", {"alansim": json.dumps(header)})
    assert "Upgrade alansim" in run_cli(
        "run small.yaml --load-learner new.safetensors --no-plot", 2
    )


def test_loaded_learner_warns_when_its_edges_override_the_scenario(run_cli):
    run_cli("run small.yaml -l thompson --save-learner l.safetensors --no-plot --out first")
    arguments = "small.yaml --load-learner l.safetensors --no-plot"
    assert "edges" not in run_cli(f"run {arguments}")
    edges = "encoding.edges.size=[6 kB, 7 kB, 8 kB]"
    assert "For size they differ from this scenario's" in run_cli(
        f"run {arguments} --set '{edges}'"
    )
    error_output = run_cli(f"sweep {arguments} --vary '{edges},[7 kB, 8 kB, 9 kB]'", 2)
    assert "encoding.edges.size: a loaded learner keeps its saved edges" in error_output
