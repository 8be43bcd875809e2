"""With a GPU's padding, a training step starts few operations for each further clip."""

import numpy as np
import pytest

from fedvox.manifest.index import Utterance
from fedvox.models.core.objective import Batch
from fedvox.models.folder import find_model
from fedvox.training.setup.seed_model import starting_model
from tests.operations import count_operations
from tests.pretrained import SEEDS


@pytest.mark.parametrize(("family", "lengths"), [("whisper", range(29, 118, 11)), ("parakeet", range(5, 14))])
def test_padding_saves_most_of_the_operations_that_a_clip_adds(tmp_path, monkeypatch, family, lengths):
    seed, rng = find_model(SEEDS[family](tmp_path / "seed")), np.random.default_rng(0)
    model = starting_model(seed.settings("en").model_copy(update={"train": ("encoder:2", "biases")}), seed)
    target = model.objective.target(Utterance("", "yes paris", 1, written="Yes, Paris."))

    def operations(frames):
        features = rng.standard_normal((sum(frames), model.extractor.shape[1]), np.float32)
        with count_operations() as counter:
            model.objective.loss(model, Batch(features, list(frames), [target] * len(frames)), rng).backward()
        return counter.count

    added = []
    for pads in (False, True):
        monkeypatch.setattr("fedvox.models.core.padding.gains_from_padding", lambda device, pads=pads: pads)
        operations(lengths)  # The first step also makes the gradients.
        added.append(operations(lengths) - operations(lengths[:2]))
    assert added[1] < added[0] / 3
