"""Corrupt result files raise clear errors, for new results and for those of a release."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import alansim

RELEASE_FIXTURES = Path(__file__).parent / "formats" / "0.1.0"
TABLES = ["summary", "epochs", "references", "eeps", "links", "breakdown", "events"]


@pytest.fixture(params=["new", "released"])
def study_directory(request):
    if request.param == "released":
        return Path(shutil.copytree(RELEASE_FIXTURES / "compare", "out"))
    return write_study()


def write_study():
    options = {"seeds": 2, "set": {"events": [{"epoch": 2, "surge": 2}]}, "plot": False}
    return alansim.compare("small.yaml", ["random", "rule-of-thumb"], out="out", **options).path


def test_truncated_summary_is_rejected(study_directory, run_cli):
    file = study_directory / "summary.csv"
    original = file.read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(original[:-1]) if byte == ord("\n")]
    for length in (0, 20, *line_ends, line_ends[-1] + 30, len(original) - 3):
        file.write_bytes(original[:length])
        assert "Restore the file" in (output := run_cli("table out", 2))
        assert "summary.csv: " in output and "Errno" not in output


@pytest.mark.parametrize("column", ["performance", "sees", "regret", "change_1_epoch"])
def test_missing_summary_column_is_named_in_error(study_directory, run_cli, column):
    file = study_directory / "summary.csv"
    pd.read_csv(file).drop(columns=column).to_csv(file, index=False)
    assert f"no column `{column}`" in run_cli("table out", 2)


def test_epochs_without_a_learner_are_rejected(study_directory):
    epochs = pd.read_csv(study_directory / "epochs.csv")
    epochs.query("learner != 'random'").to_csv(study_directory / "epochs.csv", index=False)
    with pytest.raises(alansim.InputError, match="lacks epochs of random"):
        alansim.load_results(study_directory).plot()


def test_missing_row_or_column_is_detected_in_every_table():
    study_directory = write_study()
    for name in TABLES:
        file = study_directory / f"{name}.csv"
        original = pd.read_csv(file)
        for truncated in (original[:-1], original.iloc[:, :-1]):
            truncated.to_csv(file, index=False)
            with pytest.raises(alansim.InputError, match=file.name):
                getattr(alansim.load_results(study_directory), name)


def test_corrupt_parquet_and_json_files_are_rejected():
    run_directory = alansim.run("small.yaml", out="out", plot=False).path
    for name in ("requests", "latencies"):
        file = run_directory / f"{name}.parquet"
        file.write_bytes(file.read_bytes()[:-50])
        with pytest.raises(alansim.InputError, match=file.name):
            getattr(alansim.load_results(run_directory), name)
    file = run_directory / "summary.json"
    file.write_text(file.read_text().replace('"performance"', '"other"'))
    with pytest.raises(alansim.InputError, match="no column `performance`"):
        alansim.load_results(run_directory).table()


def test_counts_saved_as_floats_are_read_as_integers(study_directory):
    expected = alansim.load_results(study_directory).summary
    expected.astype({"requests": float}).to_csv(study_directory / "summary.csv", index=False)
    pd.testing.assert_frame_equal(alansim.load_results(study_directory).summary, expected)


def test_corrupt_metadata_is_named_and_missing_links_omit_map(run_cli):
    run_cli("run small.yaml --out out --no-plot")
    run_cli("plot out -f cdf")
    for name, figure_name in {"scenario.yaml": "performance", "network.json": "map"}.items():
        Path("out", name).write_text("{}")
        assert f"{name}: the file is damaged" in run_cli(f"plot out -f {figure_name}", 2)
    Path("out/links.csv").unlink()
    Path("out/scenario.yaml").unlink()
    assert "scenario.yaml" in run_cli("plot out", 2)
    Path("out/scenario.yaml").write_text(Path("small.yaml").read_text())
    assert "map" not in alansim.load_results("out").figures()
