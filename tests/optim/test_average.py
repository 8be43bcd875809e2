import torch

import fedvox
from tests.builders import tiny_recipe
from tests.running import weights


def test_the_saved_model_is_the_average_of_the_rounds_weights_and_training_does_not_see_it(tmp_path):
    recipe = tiny_recipe(tmp_path, **{"privacy.noise_seed": 1, "evaluate_every": 1})
    plain = [weights(fedvox.train(recipe, {"rounds": n}, out=tmp_path / "plain").path) for n in (1, 2, 3)]
    for rounds in (2, 3):  # The second call extends the first, from its checkpoint.
        run = fedvox.train(recipe, {"rounds": rounds, "server.average": 0.6}, out=tmp_path / "average")
    torch.testing.assert_close(weights(run.path), 0.6 * (plain[0] + plain[1]) / 2 + 0.4 * plain[2])
    assert fedvox.evaluate(run.path, tmp_path / "dev.jsonl").cer == run.metrics[-1]["cer"]
