import numpy as np
import torch

from fedvox.models.core.model import SpeechModel
from fedvox.models.recognition import recognise
from fedvox.speech.settings import ModelSettings


class LoudnessModel(SpeechModel):
    """Writes `a` for each loud stretch."""

    def __init__(self):
        super().__init__(ModelSettings(alphabet=" a"))
        self.unused, self.longest = torch.nn.Parameter(torch.zeros(1)), 0

    def forward(self, features, lengths, rng):
        self.longest = max(self.longest, *lengths)
        return torch.eye(3)[(features.mean(1) > -1).long()], list(lengths)


def test_a_long_clip_is_cut_in_its_pauses_and_transcribed_whole():
    word = np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 16000), np.zeros(4800)].astype(np.float32)
    model = LoudnessModel()
    assert recognise(model, np.tile(word, 150)) == " ".join("a" * 150)
    assert recognise(model, word) == "a"
    assert model.longest <= 6000
