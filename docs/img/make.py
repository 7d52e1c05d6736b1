"""Regenerate the manual's figures: python docs/img/make.py [NAME...]"""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = {
    "bandwidth": "run bandwidth",
    "criteria-switch": "run criteria-switch",
    "outage": "run outage",
    "offloading": "compare offloading -l snap-drift -l thompson -l best-fixed -l random --seeds 5",
    "sweep": "sweep mixed -l snap-drift -l thompson --seeds 5"
    " --vary workload.arrivals.poisson=2/s,8/s,32/s --vary network.eeps.edge.slots=1,2,8",
}
FIGURE_NAMES = {"offloading": "scatter"}
PROGRAM = [sys.executable, "-m", "alansim"]

for name in sys.argv[1:] or COMMANDS:
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [*shlex.split(COMMANDS[name]), "--out", output_directory]
        subprocess.run([*PROGRAM, *arguments], check=True)
        if figure_name := FIGURE_NAMES.get(name):
            subprocess.run([*PROGRAM, "plot", output_directory, "-f", figure_name], check=True)
        figure_path = Path(output_directory, f"{figure_name or 'performance'}.png")
        shutil.copy(figure_path, Path(__file__).with_name(f"{name}.png"))
