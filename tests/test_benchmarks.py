"""Check that the names that the benchmarks import exist. The benchmarks are too slow to run."""

import ast
import importlib
import pkgutil
from pathlib import Path

import pytest

BENCHMARK_SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").rglob("*.py"))


@pytest.mark.parametrize("script", BENCHMARK_SCRIPTS, ids=lambda path: path.name)
def test_imported_names_exist(script):
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("alansim", "learners")):
            try:
                importlib.import_module(node.module)
            except ImportError as error:
                if error.name in ("torch", "gymnasium", "aiohttp"):
                    pytest.skip(f"needs {error.name}")
                raise
            for alias in node.names:
                assert pkgutil.resolve_name(f"{node.module}.{alias.name}") is not None
