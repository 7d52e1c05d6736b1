import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "timm_catalogue.py"
TABLES = {
    "results.csv": """model,img_size,top1,top1_err,top5,top5_err,param_count,crop_pct,interpolation
large.v2,288,85,15,97,3,"1,014.45",1.000,bicubic
large.v1,288,84,16,97,3,"1,014.45",1.000,bicubic
large.v2,224,83,17,96,4,"1,014.45",1.000,bicubic
untimed.v1,224,99,1,99,1,5,0.875,bicubic
small.v1,224,70,30,90,10,5,0.875,bicubic
""",
    "cpu.csv": """model,infer_img_size,infer_samples_per_sec,infer_step_time,infer_batch_size
small,224,200,5,1
large,224,25,40,1
large,288,12.5,80,1
""",
    "gpu.csv": """model,infer_samples_per_sec,infer_step_time,infer_batch_size,infer_img_size
small,2000,128,256,224
large.v1,1000,128,128,224
large.v1,500,128,64,288
""",
}


def run_script(directory, *arguments):
    for name, text in TABLES.items():
        (directory / name).write_text(text)
    command = [sys.executable, SCRIPT, *arguments, "output.csv"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def test_benchmarks_join_by_architecture_and_image_size(tmp_path):
    options = "--benchmark=cpu=cpu.csv", "--benchmark=gpu=gpu.csv"
    assert "batches of up to 256" in run_script(tmp_path, *options, "results.csv").stdout
    assert pd.read_csv(tmp_path / "output.csv").to_dict("list") == {
        "name": ["small.v1-224", "large.v2-224", "large.v2-288"],
        "quality (%)": [70, 83, 85],
        "execution_time (ms)": [5, 40, 80],
        "hardware.cpu.execution_time (ms)": [5, 40, 80],
        "hardware.gpu.execution_time (ms)": [0.5, 1, 2],
    }


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["results.csv"], "no MACHINE_ms column"),
        (["cpu.csv"], "cpu.csv: missing columns ['top1']"),
        (["--benchmark=cpu=results.csv", "results.csv"], "missing columns ['infer_img_size', "),
    ],
)
def test_error_names_missing_column(tmp_path, arguments, expected):
    result = run_script(tmp_path, *arguments)
    assert result.returncode == 2 and expected in result.stderr
