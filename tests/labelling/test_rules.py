"""Confidences against independent references, and the rules that drop labels."""

import math
from itertools import groupby, product

import numpy as np
import pytest
import torch
import transformers

from fedvox.labelling.rules import judged
from fedvox.labelling.teachers import ModelTeacher
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.models.core.ctc import CtcTranscriber
from fedvox.models.core.symbols import Symbols
from fedvox.models.core.transcriber import Hypothesis
from fedvox.models.recognition import hypotheses
from tests.pretrained import tiny_whisper


def test_a_ctc_confidence_is_the_probability_of_all_alignments_for_each_word():
    likeliest = torch.eye(4)[[1, 1, 0, 2, 3]]  # "a b" in the symbols " ab" and the blank
    logits = 3 * likeliest + torch.rand(5, 4, generator=torch.Generator().manual_seed(0))

    class Fixed(torch.nn.Linear):
        def forward(self, features, lengths, rng):
            return logits, [5]

    (found,) = CtcTranscriber(Symbols(" ab")).decode(Fixed(1, 1), [np.zeros((5, 80), np.float32)], [1], None)
    paths = [
        path for path in product(range(4), repeat=5) if [n for n, _ in groupby(path) if n != 3] == [1, 0, 2]
    ]
    total = sum(logits.softmax(1)[range(5), path].prod().item() for path in paths)
    assert found.text == "a b" and found.confidence == pytest.approx(math.sqrt(total), rel=1e-5)


def test_whispers_confidence_is_the_mean_that_transformers_gives(tmp_path):
    folder, samples = (
        tiny_whisper(tmp_path / "whisper"),
        Manifest(manifest_path("synthetic:users"))[0].samples(),
    )
    model = ModelTeacher(folder, "en", ()).load()
    model.transcriber.tokens.room = 6  # Decoding stops there, and a random model never ends by itself.
    (found,) = hypotheses(model, [samples], "en")
    network = transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()
    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    theirs = transformers.GenerationMixin.generate(
        network,
        inputs.input_features,
        decoder_input_ids=torch.tensor([model.objective.tokens.prompt]),
        max_new_tokens=6,
        output_scores=True,
        return_dict_in_generate=True,
    )
    mean = torch.cat(theirs.scores).log_softmax(1).amax(1).mean()
    assert found.runaway and found.confidence == pytest.approx(mean.exp().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("hypothesis", "seconds", "reason"),
    [
        (Hypothesis("No, no, no! Thank you, thank you.", 0.5), 2, ""),
        (Hypothesis("Call one one one two two two.", 0.9), 2, ""),
        (Hypothesis("Yes.", 0.49), 2, "unsure"),
        (Hypothesis("Yes.", math.nan), 2, "unsure"),
        (Hypothesis("So I went, I went, i went home.", 0.9), 2, "repetitive"),
        (Hypothesis("la la la la la la", 0.9), 2, "repetitive"),
        (Hypothesis("谢谢你谢谢你谢谢你", 0.9), 2, "repetitive"),
        (Hypothesis("A loop that decoding has cut.", 0.9, runaway=True), 2, "repetitive"),
        (Hypothesis("Thanks for watching!", 0.9), 0.2, "silence"),
        (Hypothesis("[Music]", 0.9), 2, "silence"),
        (Hypothesis("...", 0.9), 2, "silence"),
    ],
)
def test_what_is_dropped(hypothesis, seconds, reason):
    assert judged(hypothesis, seconds, None).reason_to_drop(0.5) == reason
