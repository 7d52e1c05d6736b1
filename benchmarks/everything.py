"""Run the benchmarks sequentially, and write their tables into the pages of docs/benchmarks.

Each table is between `<!-- SCRIPT ARGUMENTS -->` and `<!-- end -->`. With arguments, run only the
commands that contain at least one argument as a substring.
"""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
PAGES = sorted((BENCHMARK_DIRECTORY.parent / "docs" / "benchmarks").glob("*.md"))


def update_page(page: Path, filters: list[str]) -> None:
    for command in re.findall(r"^<!-- (\w+\.py.*?) -->$", page.read_text(), re.MULTILINE):
        if filters and not any(substring in command for substring in filters):
            continue
        print(command, flush=True)
        tables = subprocess.check_output(
            [sys.executable, *command.split()], cwd=BENCHMARK_DIRECTORY, text=True
        )
        print(tables, flush=True)
        prefix, marker, suffix = page.read_text().partition(f"<!-- {command} -->\n")
        suffix = suffix[suffix.index("<!-- end -->") :]
        page.write_text(f"{prefix}{marker}{tables.strip()}\n\n{suffix}")


if __name__ == "__main__":
    for page_path in PAGES:
        update_page(page_path, sys.argv[1:])
