"""Warnings and errors for scenarios that are ambiguous or probably unintended."""

from pathlib import Path

import numpy as np
import pytest

import alansim
from alansim.readers.headings import split_unit
from alansim.schema import units
from alansim.workload.encoder import Encoder

ABILENE = {
    "topology": {"topohub": "sndlib/abilene"},
    "clients": ["STTLng"],
    "eeps": {"WASHng": {}},
}


@pytest.mark.parametrize(
    ("shares", "bands"), [((1, 0, 8), [0, 1, 1]), ((1, 8, 1), [0, 1, 3]), ((8, 0, 1), [0, 3, 3])]
)
def test_encoder_separates_frequent_value_from_rare_value(shares, bands):
    sizes = [1000, 2000, 3000]
    classes = {f"c{i}": {"share": share, "size": f"{sizes[i]} B"} for i, share in enumerate(shares)}
    encoder = Encoder.from_scenario(alansim.load("small.yaml", {"workload.classes": classes}))
    assert list(encoder.get_bin_indices("size", np.array(sizes))) == bands


def test_minute_resolution_trace_has_ties_spread(run_cli):
    rows = [f"2025-03-14 10:{i // 60:02},9000,GET" for i in range(600)]
    Path("minutes.csv").write_text("\n".join(["time,bytes,verb", *rows]))
    assert "columns not used: verb" in run_cli("init --trace minutes.csv")
    assert list(alansim.run("scenario.yaml", "random").requests["arrival_s"]) == list(range(600))
    command_line = "run scenario.yaml -l random --no-plot --set workload.trace.spread_ties=null"
    assert "add `spread_ties: 60 s`" in run_cli(command_line)
    command_line = (
        "sweep scenario.yaml -l random --no-plot --seeds 1 --vary workload.requests.size=1kB,2kB"
    )
    assert "the scenario's value is ignored" in run_cli(command_line)


def test_unreachable_changes_and_initially_down_components_give_warnings(run_cli):
    events = "--set 'events=[{epoch: 3, eep_up: edge}, {epoch: 9, surge: 2}]' --set epochs=5"
    for command_line in (f"validate small.yaml {events}", f"run small.yaml --no-plot {events}"):
        output = run_cli(command_line)
        assert "EEP edge starts down" in output
        assert "'load × 2' comes after" in output
        assert "criterion from epoch 7 comes after" in output
    mismatched_events = "--set 'events=[{epoch: 3, eep_down: edge}, {epoch: 5, node_up: edge}]'"
    assert "undone by `eep_up`" in run_cli(f"validate small.yaml {mismatched_events}", 2)


def test_link_added_to_topology_is_validated_and_gets_distance_delay():
    def load_links(*ends):
        return alansim.load(
            "small.yaml", {"network": ABILENE | {"links": [{"ends": ends}]}}
        ).layout.links

    with pytest.raises(alansim.InputError, match="Did you mean 'DNVRng'"):
        load_links("STTLng", "DNVRg")
    # Seattle is about 3,740 km from Washington.
    assert load_links("STTLng", "WASHng")["link", "STTLng", "WASHng"].delay == pytest.approx(
        0.0187, 0.02
    )


def test_ambiguous_unit_or_encoding_is_rejected(run_cli):
    assert split_unit("RATE (MB/S)", units.BANDWIDTH)[1] is None
    Path("lossy.gml").write_text(
        'graph [ node [ id 0 label "a" ] node [ id 1 label "b" ] '
        "edge [ source 0 target 1 loss 1 ] ]"
    )
    assert "In what unit is loss" in run_cli("init --topology lossy.gml", 2)
    Path("swiss.csv").write_text("time_s,site\n0,Zürich\n1,Genève\n", encoding="cp1252")
    assert "encoding: cp1252" in run_cli("init --trace swiss.csv", 2)
