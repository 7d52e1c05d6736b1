import gzip
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import alansim
from alansim.cli import cli
from alansim.errors import InputError
from alansim.readers.traces import TraceSpec, read_trace


@pytest.fixture
def data_directory():
    directory = Path(__file__).parents[3] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the shared data directory does not exist")
    return directory


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def load_trace(write_file):
    def load_trace(content, name="trace.csv", clients=("Paris", "Köln"), **keys):
        spec = TraceSpec.model_validate({"file": name, **keys})
        return read_trace(spec, write_file(content, name).parent, clients)

    return load_trace


@pytest.fixture
def run_init(tmp_path):
    """Return a function that runs `init` and returns the scenario (None on error) and stdout."""

    def run_init(trace=None, topology=None, options=""):
        target = tmp_path / "study" / "new.yaml"
        target.unlink(missing_ok=True)
        files = [f"--trace={trace}"] * bool(trace) + [f"--topology={topology}"] * bool(topology)
        result = CliRunner().invoke(cli, ["init", str(target), *files, *shlex.split(options)])
        assert result.exit_code == (0 if target.exists() else 2), result.exception
        return alansim.load(target, set={"epochs": 4}) if target.exists() else None, result.output

    return run_init


@pytest.fixture
def get_input_error():
    def get_input_error(reader, *args, **keys):
        with pytest.raises(InputError) as exc_info:
            reader(*args, **keys)
        return exc_info.value

    return get_input_error
