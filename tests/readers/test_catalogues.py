"""A catalogue gives the same types as defining them inline in the scenario."""

import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

import alansim

SCENARIO = """\
epochs: 2
network: {clients: [edge], eeps: {edge: {}}}
proxylets: %s
workload: {arrivals: {poisson: 1/s}, requests: {time_to_live: 1 s}}
feedback: {criteria: [{from_epoch: 1, weights: {latency: 1}}]}
learner: random
"""
TYPES = """{
  a.1: {execution_time: 2.5 ms, code_size: 10 kB, loss: 1%},
  '7': {execution_time: {exponential: 1 s}, price: 1.5}}"""
TABLE = """\
Execution Time (ms),name,code_size,loss_percent,price
2.5,a.1,10 kB,1,
{exponential: 1 s},7,,,1.5
"""


@pytest.fixture
def load_catalogue(write_file):
    def load_catalogue(content, name="types.csv", **overrides):
        write_file(content, name)
        return alansim.load(write_file(SCENARIO % f"{{file: {name}}}", "s.yaml"), set=overrides)

    return load_catalogue


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TYPES, "types.yaml"),
        (TABLE, "types.csv"),
        ("\ufeffOur services\r\n\r\n" + TABLE.replace(",", "\t"), "types.txt"),
        (TABLE.replace(",", ";").replace(".5", ",5"), "types.csv"),
        (
            "service,execution_time,code_size_kB,loss,price\n"
            "a.1,2.5 ms,10,1%\n7,{exponential: 1 s},,,1.5\n",
            "types.csv",
        ),
    ],
)
def test_catalogue_matches_inline_types_in_order(load_catalogue, write_file, content, name):
    inline = alansim.load(write_file(SCENARIO % TYPES, "written.yaml"))
    scenario = load_catalogue(content, name)
    assert scenario.types == ("a.1", "7")
    assert scenario.settings == inline.settings


@pytest.mark.parametrize(
    ("content", "name", "line", "key"),
    [
        (TABLE.replace("1.5", "invalid"), "t.csv", 3, ("7", "price")),
        (TABLE.replace("1.5", "#DIV/0!"), "t.csv", 3, ("7", "price")),
        (TABLE + ",Notes,,,\n", "t.csv", 4, ("Notes",)),
        (TABLE.replace("10 kB", "10"), "t.csv", 2, ("a.1", "code_size")),
        (TABLE.replace("price", "prise"), "t.csv", 3, ("7", "prise")),
        (TABLE.replace("price", "loss").replace("1,\n", "1,0\n"), "t.csv", 2, ("a.1", "loss")),
        (TABLE.replace("s}", "s"), "t.csv", 3, ("7", "execution_time")),
        (TABLE.replace(",7,", ",a.1,"), "t.csv", 3, ("name",)),
        (TYPES.replace("1.5", "invalid"), "t.yaml", 3, ("7", "price")),
    ],
)
def test_invalid_row_error_has_file_line_and_key(
    load_catalogue, get_input_error, content, name, line, key
):
    error = get_input_error(load_catalogue, content, name)
    assert (error.file.name, error.line, error.key) == (name, line, key)


@pytest.mark.parametrize(
    ("cells", "prices"),
    [
        (',"1,372"\nb,2.5', [1372, 2.5]),
        (',"1,372"\nb,"2,5"', [1.372, 2.5]),
        (";1.372\nb;2,5", [1372, 2.5]),
        (";1 372\nb;2", [1372, 2]),
        (",1.372\nb,2", [1.372, 2]),
        (";1.372\nb;2", None),
        (',"1,372"\nb,2', None),
        (";1,5\nb;2.5", None),
    ],
)
def test_decimal_mark_is_inferred_or_rejected(load_catalogue, get_input_error, cells, prices):
    table = f"name{cells[0]}price\na{cells}\n"
    if prices:
        assert [
            proxylet.price for proxylet in load_catalogue(table).settings.proxylets.values()
        ] == prices
    else:
        assert "decimal mark" in get_input_error(load_catalogue, table).message


def test_properties_and_totals_are_not_read_as_names(load_catalogue, get_input_error):
    assert "`name`" in get_input_error(load_catalogue, "price,loss\n1,0\n2,0\n").message
    assert get_input_error(load_catalogue, "name,price\na,1\nb,2\nTotal,3\n").line == 4
    assert load_catalogue("name,price\ncafe\u0301,1\n").types == ("caf\u00e9",)


def test_type_limit_and_missing_file_are_rejected(load_catalogue, get_input_error, write_file):
    oversized_table = "name,price\n" + "".join(f"t{i},1\n" for i in range(1001))
    assert "the limit" in get_input_error(load_catalogue, oversized_table).message
    error = get_input_error(alansim.load, write_file(SCENARIO % "{file: absent.csv}", "s.yaml"))
    assert (error.file.name, error.line, error.key) == ("s.yaml", 3, ("proxylets", "file"))


def test_override_changes_one_key_of_a_type(load_catalogue, get_input_error):
    types = load_catalogue(TABLE, **{"proxylets.7.execution_time": {"uniform": ["1 s", "5 s"]}})
    overridden_type = types.settings.proxylets["7"]
    assert (overridden_type.execution_time.mean, overridden_type.price) == (3, 1.5)
    assert "option" in str(
        get_input_error(load_catalogue, TABLE, **{"proxylets.7.price": "invalid"}).file
    )


def test_results_store_catalogue_hash_and_reload(load_catalogue, tmp_path):
    scenario = load_catalogue(TABLE)
    assert scenario.file_hashes == {"proxylets": hashlib.sha256(TABLE.encode()).hexdigest()}
    alansim.run(scenario, out=tmp_path / "deep" / "out")
    assert alansim.load(tmp_path / "deep" / "out" / "scenario.yaml").types == scenario.types


def test_type_may_be_named_file(write_file):
    scenario = alansim.load(write_file(SCENARIO % "{file: {price: 2}}", "s.yaml"))
    assert (scenario.types, scenario.file_hashes) == (("file",), {})


def test_timm_example_keeps_pareto_front_per_machine(load_catalogue, write_file, tmp_path):
    models = write_file(
        "model,img_size,top1_percent,cpu.a_ms,gpu_ms\nslow.v1,9,90,50,9\nquick,1,60,1,2\n"
        "worse,1,55,2,3\ntied,1,59,1,2\nquick,2,80,10,4\nparallel,1,75,20,1\n",
        "models.csv",
    )
    script = Path(__file__).parents[2] / "examples" / "timm_catalogue.py"
    subprocess.run([sys.executable, script, models, tmp_path / "front.csv"], check=True)
    types = load_catalogue((tmp_path / "front.csv").read_text()).settings.proxylets
    assert list(types) == ["quick-1", "quick-2", "parallel-1", "slow.v1-9"]
    inline = """{slow.v1: {quality: 0.9, execution_time: 50 ms,
      hardware: {cpu.a: {execution_time: 50 ms}, gpu: {execution_time: 9 ms}}}}"""
    assert types["slow.v1-9"] == load_catalogue(inline, "t.yaml").settings.proxylets["slow.v1"]


def test_documented_table_loads(load_catalogue):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "catalogues.md").read_text()
    small_type, large_type = load_catalogue(
        page.split("```text\n")[1].split("```")[0]
    ).settings.proxylets.values()
    assert (small_type.quality, small_type.attributes, list(small_type.hardware)) == (
        0.676,
        {"watts": 3},
        ["gpu"],
    )
    assert (large_type.execution_time.mean, large_type.hardware) == (0.372, {})


def test_null_drops_a_type(load_catalogue):
    assert load_catalogue(TABLE, **{"proxylets.7": None}).types == ("a.1",)
    with pytest.raises(alansim.InputError, match="no proxylet type 'b'"):
        load_catalogue(TABLE, **{"proxylets.b": None})


def test_override_of_misspelt_type_or_class_is_rejected(load_catalogue):
    table = "name,price\nlarge,1\n"
    assert (
        load_catalogue(table, **{"proxylets.large.price": 2}).settings.proxylets["large"].price == 2
    )
    assert load_catalogue(table, **{"proxylets.larger": {"price": 2}}).types == ("large", "larger")
    with pytest.raises(alansim.InputError, match=r"option: proxylets\.larg: .* mean 'large'"):
        load_catalogue(table, **{"proxylets.larg.price": 2})
    for key in ("proxylets.tiny-vit.price", "workload.classes.vidio.share"):
        with pytest.raises(alansim.InputError, match="Did you mean"):
            alansim.load("offloading", {"workload.classes": {"video": {}}, key: 2})


HARDWARE_TABLE = """\
name,hardware.phone.execution_time (ms),hardware.gpu.execution_time (ms)
small,50,2
large,,30
"""


@pytest.mark.parametrize(
    ("content", "name", "key"),
    [
        (HARDWARE_TABLE, "t.csv", ("hardware", "phone", "execution_time")),
        ("name,execution_time,price\nsmall,5 ms,1\nlarge,,2\n", "t.csv", ("execution_time",)),
        ("name,processing_rate,price\nsmall,5 MB/s,1\nlarge,,2\n", "t.csv", ("processing_rate",)),
        (
            "\nsmall: {execution_time: 5 ms}\nlarge: {hardware: {gpu: {execution_time: 1 ms}}}",
            "t.yaml",
            ("execution_time",),
        ),
    ],
)
def test_missing_time_error_names_its_cell(load_catalogue, get_input_error, content, name, key):
    overrides = {"network.eeps.edge.hardware": "phone"}
    error = get_input_error(load_catalogue, content, name, **overrides)
    assert (error.file.name, error.line, error.key) == (name, 3, ("large", *key))
    assert "would take no time" in error.message
    assert load_catalogue(content, name, **overrides, **{"proxylets.large": None}).types == (
        "small",
    )
    assert load_catalogue(content, name, **overrides, **{"proxylets.large.execution_time": 0})


def test_missing_time_on_unused_hardware_is_accepted(load_catalogue):
    assert load_catalogue(HARDWARE_TABLE, **{"network.eeps.edge.hardware": "gpu"}).types == (
        "small",
        "large",
    )


@pytest.mark.parametrize(
    "override",
    [
        "Large: {price: 2}",
        "LARGE: {price: 2, execution_time: 1 s}",
        "lrage: {price: 2}",
        "larg: {execution_time: 1 s}",
    ],
)
def test_misspelt_type_beside_file_is_rejected(write_file, get_input_error, override):
    write_file("name,execution_time,price\nsmall,5 ms,1\nlarge,15 ms,3\n", "t.csv")
    error = get_input_error(
        alansim.load, write_file(SCENARIO % f"{{file: t.csv, {override}}}", "s.yaml")
    )
    assert (error.file.name, error.line) == ("s.yaml", 3)
    assert "Did you mean 'large'?" in error.message
    added = "{file: t.csv, large2: {execution_time: 1 s, price: 0}, bypass: {}}"
    assert alansim.load(write_file(SCENARIO % added, "s.yaml")).types[2:] == ("large2", "bypass")


DISTRIBUTIONS = """\
a: {execution_time: {lognormal: {median: 2 s, sigma: 1}}}
b: {execution_time: {uniform: [1 s, 3 s]}}
"""


def test_set_changes_one_parameter_of_a_distribution(load_catalogue, get_input_error, tmp_path):
    overrides = {
        "proxylets.a.execution_time.lognormal.sigma": 0,
        "proxylets.b.execution_time.uniform.1": "9 s",
    }
    alansim.run(
        load_catalogue(DISTRIBUTIONS, "t.yaml", **overrides), out=tmp_path / "out", plot=False
    )
    types = alansim.load(tmp_path / "out" / "scenario.yaml").settings.proxylets
    assert [proxylet.execution_time.mean for proxylet in types.values()] == [2, 5]
    out_of_range = {"proxylets.b.execution_time.uniform.2": "9 s"}
    assert (
        "has 2 items"
        in get_input_error(load_catalogue, DISTRIBUTIONS, "t.yaml", **out_of_range).message
    )


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("code_size (Mb)", "bits or bytes. Write Mbit or MB"),
        ("code_size_mb", "bits or bytes. Write Mbit or MB"),
        ("hardware.gpu.execution_time [ticks]", "not a unit of `execution_time`"),
    ],
)
def test_invalid_heading_unit_error_names_the_unit(
    load_catalogue, get_input_error, heading, expected
):
    assert expected in get_input_error(load_catalogue, f"name,{heading}\na,10\n").message
