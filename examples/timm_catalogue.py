"""Build a catalogue of the image models on the accuracy-latency Pareto front.

    python examples/timm_catalogue.py results-imagenet.csv catalogue.csv \\
        --benchmark cpu=benchmark-infer-fp32-nchw-pt240-cpu-i7_12700h-dynamo.csv

The inputs are the tables that timm publishes (huggingface/pytorch-image-models, in `results/`).
The first needs the columns `model` and `top1` (or `top1_percent`). A machine's time per image comes
from `--benchmark`, or from a column `MACHINE_ms`. A model is kept if, on some machine, no
other is both as fast and as accurate: these are the Pareto front. A scenario reads the result with
`proxylets: {file: catalogue.csv}`, and an EEP selects its times with `hardware: MACHINE`.
"""

import argparse

import pandas as pd


def read_table(path: str, numeric_columns: list[str]) -> pd.DataFrame:
    """Read a CSV file that must have the column `model` and each of `numeric_columns`."""
    try:
        table = pd.read_csv(path)
        if "top1_percent" in table:
            table["top1"] = table["top1_percent"]
        if missing := [name for name in ("model", *numeric_columns) if name not in table]:
            raise ValueError(f"missing columns {missing}, got {list(table)}")
        for name in (*numeric_columns, *table.filter(regex="_ms$")):
            table[name] = pd.to_numeric(table[name])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return table


def join_benchmark(models: pd.DataFrame, machine: str, path: str) -> pd.DataFrame:
    """Add the column `MACHINE_ms` from a timm benchmark, by architecture and image size."""
    benchmark = read_table(path, ["infer_img_size", "infer_step_time", "infer_batch_size"])
    if (batch_size := benchmark["infer_batch_size"].max()) > 1:
        print(f"{path}: times are per image in batches of up to {batch_size:g}, not latencies.")
    image_ms = benchmark["infer_step_time"] / benchmark["infer_batch_size"]
    # A model's name is ARCHITECTURE.WEIGHTS, and its time does not depend on the weights.
    architectures = benchmark["model"].str.split(".").str[0]
    image_ms = image_ms.groupby([architectures, benchmark["infer_img_size"]]).min()
    keys = pd.MultiIndex.from_arrays([models["model"].str.split(".").str[0], models["img_size"]])
    return models.assign(**{f"{machine}_ms": image_ms.reindex(keys).to_numpy()})


def find_pareto_front(models: pd.DataFrame, time_column: str) -> pd.Index:
    """Return the index of the rows whose `top1` exceeds that of every faster row."""
    sorted_models = models.sort_values([time_column, "top1"], ascending=[True, False])
    running_max = sorted_models["top1"].cummax().shift(fill_value=-1)
    return sorted_models.index[sorted_models["top1"] > running_max]


def build_catalogue(models: pd.DataFrame) -> pd.DataFrame:
    """Return a catalogue of the models that are on any machine's Pareto front."""
    time_columns = [column for column in models if column.endswith("_ms")]
    if not time_columns:
        raise ValueError("no MACHINE_ms column: add one, or pass --benchmark MACHINE=FILE")
    models = models.dropna(subset=["top1", *time_columns])
    if models.empty:
        raise ValueError(f"no model has a value for each of {['top1', *time_columns]}")
    front_rows = {row for column in time_columns for row in find_pareto_front(models, column)}
    selected = models.loc[sorted(front_rows)].sort_values(time_columns[0])
    names = selected["model"]
    if "img_size" in selected:  # timm evaluates some models at two image sizes.
        names = names + "-" + selected["img_size"].astype(str)
    columns = {"name": names, "quality (%)": selected["top1"]}
    columns["execution_time (ms)"] = selected[time_columns[0]]  # For an EEP with no `hardware`.
    for column in time_columns:
        columns[f"hardware.{column.removesuffix('_ms')}.execution_time (ms)"] = selected[column]
    return pd.DataFrame(columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", help="input CSV file of model accuracies")
    parser.add_argument("catalogue", help="output CSV file, which must not exist")
    parser.add_argument(
        "--benchmark",
        action="append",
        default=[],
        metavar="MACHINE=FILE",
        help="one of timm's benchmark-infer-*.csv tables; repeat for each machine",
    )
    arguments = parser.parse_args()
    try:
        required_columns = ["top1", "img_size"] if arguments.benchmark else ["top1"]
        models = read_table(arguments.models, required_columns)
        for option in arguments.benchmark:
            machine, _, path = option.partition("=")
            if not machine or not path:
                raise ValueError(f"--benchmark must be MACHINE=FILE, got {option!r}")
            models = join_benchmark(models, machine, path)
        table = build_catalogue(models)
        table.to_csv(arguments.catalogue, index=False, mode="x")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {len(table)} types to {arguments.catalogue}.")
