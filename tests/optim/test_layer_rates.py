import pytest
import torch
from safetensors.torch import load_file

import fedvox
from tests.builders import tiny_recipe


def test_each_layer_moves_by_its_own_factor_and_a_pattern_that_matches_nothing_is_refused(tmp_path):
    recipe = tiny_recipe(tmp_path, **{"rounds": 1, "data.dev": None, "privacy.noise_seed": 1})
    rates = {"*mlp*": 3, "blocks.1.mlp_in.*": 0.5}
    changes = [{"server.lr": 1e-20}, {}, {"server.layer_rates": rates}]
    start, plain, scaled = (
        load_file(fedvox.train(recipe, each, out=tmp_path / str(n)).path / "model/model.safetensors")
        for n, each in enumerate(changes)
    )
    for name, factor in {
        "blocks.0.mlp_in.weight": 3,
        "blocks.1.mlp_in.weight": 0.5,
        "output.weight": 1,
    }.items():
        torch.testing.assert_close(scaled[name] - start[name], factor * (plain[name] - start[name]))
    with pytest.raises(fedvox.FedvoxError, match=r"server\.layer_rates: 'mlp' matches no layer"):
        fedvox.train(recipe, {"server.layer_rates": {"mlp": 2}}, out=tmp_path / "run")
