import pytest
from simulator.scenario_factory import make_scenario


@pytest.fixture
def make_trace_scenario(tmp_path):
    """Return a factory of scenarios that replay `times`, in seconds, and optional `columns`."""
    units = {"size": "B", "time_to_live": "s", "bandwidth": "bit/s"}

    def build_scenario(times, columns=None, **overrides):
        table = {"time": times, **(columns or {})}
        rows = [table, *zip(*table.values(), strict=True)]
        (file := tmp_path / "requests.csv").write_text(
            "".join(",".join(map(str, row)) + "\n" for row in rows)
        )
        column_mappings = {name: {"column": name} for name in table}
        for name, unit in {"time": "s", **units}.items():
            column_mappings.get(name, {})["unit"] = unit
        trace = {"file": str(file), "time": column_mappings.pop("time"), "columns": column_mappings}
        return make_scenario(**{"epochs": None, "workload": {"trace": trace}} | overrides)

    return build_scenario
