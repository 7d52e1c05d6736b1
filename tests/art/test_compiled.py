import os
import subprocess
import sys

import pytest

KERNEL = """
from learners.compiled import compiled

@compiled()
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires XDG_CACHE_HOME")
@pytest.mark.parametrize("user_cache", [True, False])
def test_kernels_run_from_read_only_install(tmp_path, user_cache):
    (tmp_path / "kernel.py").write_text(KERNEL)
    # A file at the directory's path blocks writes even for root, unlike permissions.
    (tmp_path / "__pycache__").touch()
    if not user_cache:
        (tmp_path / "cache").touch()
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "kernel.py"]
    outputs = [subprocess.check_output(command, env=env, text=True).split() for _ in range(2)]
    assert outputs == [["42", "0"], ["42", str(int(user_cache))]]


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_FSIZE")
def test_full_disk_causes_no_error_and_no_stale_cache_hit(tmp_path):
    def run_kernel(max_file_size):
        limits = max_file_size, -1
        script = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, {limits}); import kernel"
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, env=env)
        return int(output.split()[0])

    (tmp_path / "kernel.py").write_text(KERNEL)
    assert run_kernel(max_file_size=-1) == 42
    (tmp_path / "kernel.py").write_text(KERNEL.replace("2 * x", "10 * x"))
    assert run_kernel(max_file_size=3000) == 210  # Fits numba's index, but not the code.
    assert run_kernel(max_file_size=-1) == 210


CALLER = """
import numba
from learners.compiled import compiled
from callees import scaling

@{decorator}
def kernel(x):
    return scaling.scale(x)

print(kernel(1), sum(kernel.stats.cache_hits.values()))
"""
CALLEE = """
import numba
from .constants import FACTOR

@numba.njit
def scale(x):
    return FACTOR * x
"""


@pytest.mark.parametrize(
    ("decorator", "code"),
    [
        ("compiled()", "import caller"),
        (
            "numba.njit(cache=True)",
            "from learners.user_code import SourceFile; SourceFile.read('caller.py').load()",
        ),
    ],
)
def test_editing_an_indirect_import_invalidates_the_cache(tmp_path, decorator, code):
    def run_kernel():
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path).split()

    (tmp_path / "caller.py").write_text(CALLER.format(decorator=decorator))
    (tmp_path / "callees").mkdir()
    (tmp_path / "callees/scaling.py").write_text(CALLEE)
    (tmp_path / "callees/constants.py").write_text("FACTOR = 2")
    assert run_kernel() == [b"2", b"0"]
    (tmp_path / "callees/unused.py").write_text("FACTOR = 5")
    assert run_kernel() == [b"2", b"1"]
    (tmp_path / "callees/constants.py").write_text("FACTOR = 3")
    assert run_kernel() == [b"3", b"0"]
