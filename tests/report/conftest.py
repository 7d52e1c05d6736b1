from experiments.conftest import run_cli, working_directory

__all__ = ["run_cli", "working_directory"]
