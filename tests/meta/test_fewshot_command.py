import csv
import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

pytest.importorskip("torch")
pytest.importorskip("PIL")

from meta import image_datasets
from safetensors.numpy import load_file

from alansim.cli import cli
from learners.meta.fewshot.experiment import summarise_scores
from learners.meta.fewshot.settings import PRESETS, format_options, resolve
from learners.meta.method_registry import METHODS

SMALL_OPTIONS = "--ways 3 --shots 2 --queries 2 --size 16 --width 4 --batch 2 --iterations 2 "
SMALL_OPTIONS += "--test-tasks 4 --validation-tasks 2 --no-plot"
KILL_DURING_SAVE_SCRIPT = """
import os, pathlib
from alansim.cli import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda a, b: os.kill(os.getpid(), 9) if b.exists() else replace(a, b)
main()
"""


@pytest.fixture(autouse=True)
def image_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image_datasets.write_dataset_with_lists(tmp_path / "data")


def run_fewshot(arguments, exit_code=0):
    result = CliRunner().invoke(cli, ["fewshot", *shlex.split(arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return (
        result.stderr
        if exit_code
        else json.loads(result.stdout)
        if "--json" in arguments
        else result.stdout
    )


def load_checkpoint(directory):
    arrays = load_file(f"{directory}/checkpoint.safetensors")
    return {name: array for name, array in arrays.items() if name != "history"}


@pytest.mark.parametrize("method", [name for name in METHODS if name != "pretrained"])
def test_method_classifies_unseen_classes(method):
    # With its default single step, meta-sgd would need more training.
    method += " --steps 5" * (method == "meta-sgd")
    result = run_fewshot(
        f"train data -m {method} {SMALL_OPTIONS} --width 12 --test-tasks 12 --json"
    )
    assert result["mean"] > 0.7 and result["training_cpu_seconds"] > 0


@pytest.mark.parametrize("backbone", ["mlp", "vgg", "resnet12"])
def test_evaluate_reproduces_the_result_of_train(backbone):
    trained = run_fewshot(
        f"train data -m maml --steps 1 --backbone {backbone} {SMALL_OPTIONS} --out a --json"
    )
    evaluated = run_fewshot("evaluate a --json")
    assert (evaluated["mean"], evaluated["variance"]) == (trained["mean"], trained["variance"])


def test_maml_outperforms_pretraining_on_sines_and_both_are_plotted(tmp_path):
    options = "--iterations 300 --outer-rate 0.01 --steps 1 --test-tasks 100 --no-plot --json"
    maml, pretrained = (
        run_fewshot(f"train sine -m {method} {options} --out {method}")
        for method in ("maml", "pretrained")
    )
    assert maml["mean"] < 0.7 * pretrained["mean"]
    assert list(maml["mean_by_step"]) == ["0", "1", "10"]
    rows = list(csv.DictReader((tmp_path / "maml/training.csv").read_text().splitlines()))
    assert [row["iteration"] for row in rows] == ["250", "300"]
    run_fewshot("plot maml pretrained --out both --format svg")
    assert all(text in (tmp_path / "both/fit.svg").read_text() for text in ("10 steps", "maml"))
    assert "Validation MSE" in (tmp_path / "both/training.svg").read_text()


def test_summary_uses_student_t_interval():
    values = np.array([0.2, 0.9, 0.4, 0.6])
    _, upper_bound = stats.ttest_1samp(values, 0).confidence_interval()
    expected = {"mean": 0.525, "half_interval": upper_bound - 0.525, "variance": 0.2675 / 3}
    assert summarise_scores(values) == pytest.approx(expected)


def test_killed_training_resumes_bit_identically():
    arguments = (
        f"train data -m mlo-maml --steps 1 {SMALL_OPTIONS} --iterations 10 --checkpoint-every 3"
    )
    arguments += " --augment turn,rotate --validation-tasks 0"
    command = [
        sys.executable,
        "-c",
        KILL_DURING_SAVE_SCRIPT,
        "fewshot",
        *arguments.split(),
        "--out",
        "a",
    ]
    assert subprocess.run(command).returncode == -9
    assert len(load_checkpoint("a")["training_loss"]) == 3
    run_fewshot(f"{arguments} --out b")
    shutil.move("data", "moved")
    run_fewshot("resume a --data moved --no-plot")
    np.testing.assert_equal(load_checkpoint("a"), load_checkpoint("b"))


def test_cpu_limit_stops_at_a_checkpoint():
    stdout = run_fewshot(
        f"train data {SMALL_OPTIONS} --checkpoint-every 1 --cpu-minutes 1e-9 --out a"
    )
    assert "1 of 2 iterations" in stdout and "alansim fewshot resume a" in stdout
    assert "2 of 2 iterations" in run_fewshot("resume a --no-plot")


def test_mismatched_or_corrupt_checkpoint_is_rejected(tmp_path):
    run_fewshot(f"train data {SMALL_OPTIONS} --out a")
    assert "head.bias has shape (3,), expected (2,)" in run_fewshot("evaluate a --ways 2", 2)
    assert "3-way 1-shot" in run_fewshot("evaluate a --shots 1")
    assert "alansim fewshot resume a" in run_fewshot(f"train data {SMALL_OPTIONS} --out a", 2)

    settings = tmp_path / "a/settings.json"
    text = settings.read_text()
    settings.write_text(text.replace('"seed": 1', '"seed": 2'))
    assert "trained with --seed 1" in run_fewshot("resume a", 2)
    settings.write_text(text)

    # Swapping the lists would put training classes in the test split.
    (tmp_path / "data/train.txt").rename(tmp_path / "swap")
    (tmp_path / "data/test.txt").rename(tmp_path / "data/train.txt")
    (tmp_path / "swap").rename(tmp_path / "data/test.txt")
    assert "images or splits differ" in run_fewshot("evaluate a", 2)

    (tmp_path / "a/checkpoint.safetensors").write_bytes(b"")
    assert "checkpoint.safetensors: the file is corrupt" in run_fewshot("resume a", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sine -m mlomaml", "Did you mean 'mlo-maml'?"),
        ("sine -m protonet", "protonet supports only classification"),
        ("sine --ways 5", "--ways does not apply to sine"),
        ("sine --preset laanil-cifar", "is for images"),
        ("sine --inner-rate nan", "--inner-rate: should be a finite number"),
        ("sine --workers 26", "workers must be between 1 and batch (25), got 26"),
        ("data -m anil --sigma 0.1", "--sigma does not apply to anil"),
        ("data --augment flop", "--augment: should be 'turn'"),
        ("data --size 8", "--size: should be greater than or equal to 16"),
        ("data --backbone vgg --width 1024", "Lower --width"),
        ("data --ways 7", "the train split has 6"),
        ("missing", "missing: no such directory"),
    ],
)
def test_invalid_input_reports_an_error_and_writes_nothing(arguments, message, tmp_path):
    assert message in run_fewshot(f"train {arguments}", 2)
    assert not (tmp_path / "results").exists()


def test_default_inner_rate_decreases_with_feature_count():
    rates = [resolve("data", method="anil", size=size).inner_rate for size in (28, 32, 84)]
    assert rates == pytest.approx([0.1, 0.1 / 4, 0.1 / 25])
    assert resolve("data", "laanil-imagenet").inner_rate == 0.108


def test_divergence_error_names_the_inner_rate():
    assert "Lower inner_rate (9)" in run_fewshot("train sine -m maml --inner-rate 9", 1)


@pytest.mark.parametrize("name", PRESETS)
def test_preset_equals_its_listed_options(name):
    data = "sine" if "sine" in name else "data"
    train = cli.get_command(None, "fewshot").commands["train"]
    parsed = train.make_context("train", [data, *format_options(PRESETS[name]).split()]).params
    overrides = {key: parsed[key] for key in PRESETS[name]}
    assert resolve(data, **overrides) == resolve(data, name)


def test_missing_torch_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[meta]"' in run_fewshot("train sine", 2)
