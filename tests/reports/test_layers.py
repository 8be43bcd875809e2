import numpy as np
import pytest

from fedvox.reports.layers import heat_maps, layer_means

SIZES = {"net.2.w": 4, "net.10.w": 16, "head": 100}


def diagnostics(*rounds):
    return {"layers": SIZES, "rounds": [{"layers": layers} for layers in rounds]}


def measured(**changes):
    return {
        "delta_norm": [1, 2, 3],
        "bound": [1, 2, 2],
        "clipped_share": [0, 0.5, 1],
        "gradient_norm": [1, 4, 2],
        "signal_norm": [1, 1, 1],
        "noise_norm": [0.2, 0.4, 1.0],  # C·sigma = 0.1, times the root of the size
        "trust_ratio": [5, 1, 0.2],
    } | changes


def test_terms_of_the_convergence_bound():
    means = layer_means(diagnostics(measured()))
    assert means["noise_term"] == pytest.approx(np.array([25 * 4, 1 * 16, 0.04 * 100]) / 120)  # R²·d
    assert means["clipping_term"] == pytest.approx(np.array([1, 4, 1]) / 6)  # M²/C²
    assert means["signal_to_noise"] == pytest.approx([5, 2.5, 1])


def test_an_empty_round_does_not_lower_the_means():
    empty = measured(delta_norm=[0, 0, 0])
    means = layer_means(diagnostics(measured(), empty, measured(delta_norm=[3, 2, 1])))
    assert means["delta_norm"].tolist() == [2, 2, 2]
    assert heat_maps(diagnostics(empty)) == []


def test_what_a_run_does_not_have_is_left_out():
    plain = measured(noise_norm=[0, 0, 0], bound=[0, 0, 0], trust_ratio=[1, 1, 1])
    assert [each.title for each in heat_maps(diagnostics(plain))] == ["Delta norm", "Gradient norm"]


def test_rows_are_layer_types_and_columns_are_blocks_in_numeric_order():
    maps = {each.title: each for each in heat_maps(diagnostics(measured()))}
    norms = maps["Delta norm"]
    assert norms.blocks == [2, 10]
    rows = [(row.kind, [cell.text for cell in row.by_block], row.overall.text) for row in norms.rows]
    assert rows == [("net.*.w", ["1", "2"], "1.5"), ("head", [], "3")]
    assert ([cell.level for cell in norms.rows[0].by_block], norms.scale) == ([0, 1], ("1", "2"))
    assert [row.overall.text for row in maps["Share of the clipping term"].rows] == ["83.3%", "16.7%"]


@pytest.mark.filterwarnings("error")
def test_a_dropped_or_noiseless_layer_is_blank_and_spoils_no_other():
    layers = measured(bound=[0, 2, 2], gradient_norm=[0, 4, 2], noise_norm=[0, 0.4, 1])
    maps = {each.title: each.rows[0] for each in heat_maps(diagnostics(layers))}
    assert [cell.text for cell in maps["Share of the clipping term"].by_block] == ["–", "80.0%"]
    assert [cell.text for cell in maps["Signal to noise"].by_block] == ["–", "2.5"]
