"""An ONNX graph, given samples of any length, computes what the model and its own extractor do."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import soxr
import torch
import transformers

import fedvox
from fedvox import FedvoxError
from fedvox.models.core.model import SpeechModel
from fedvox.models.families import FAMILIES
from fedvox.models.folder import find_model
from fedvox.models.onnx import conversion
from fedvox.models.onnx.model import logits_of, open_session
from fedvox.models.recognition import recognise
from fedvox.models.transformer.model import Transformer
from fedvox.speech.settings import ModelSettings
from fedvox.text import normalise
from tests.exports import run_example, synthetic_clip, write_clip
from tests.pretrained import KINDS, RARE_KINDS, tiny_mms, tiny_model

SMALL = {"width": 16, "blocks": 1, "heads": 2, "mlp": 32}
# These have no operation that another kind here, or a model of another test, lacks.
ALIKE = ("wav2vec2", "stable", "hubert", "stable-wavlm", "unispeech", "unispeech-sat")
SPEECH = np.concatenate([synthetic_clip(row) for row in range(6)])


def logits_in_pytorch(model, samples):
    features = torch.from_numpy(model.extractor.plain(model.extractor.extract_uncached(samples)))
    with torch.no_grad():
        return model.eval()(features, [len(features)], np.random.default_rng(0))[0].numpy()


def convert(model, folder, int8):
    family = "ctc" if hasattr(model, "parts") else "transformer"
    FAMILIES[family].runtimes["onnx"].convert(model, folder, int8, "")


def assert_same_logits(model, folder, lengths):
    convert(model, folder, False)
    session = open_session(folder / "model.onnx")
    for length in lengths:
        samples = np.resize(SPEECH[3000:], length)
        expected = logits_in_pytorch(model, samples)
        np.testing.assert_allclose(logits_of(session, samples), expected, atol=5e-3, strict=True)


@pytest.mark.parametrize("kind", [kind for kind in KINDS | RARE_KINDS if kind not in ALIKE])
def test_every_kind_of_hugging_face_model(kind, tmp_path):
    # The longest clip is past a conformer's table of positions.
    table = {"max_source_positions": 100} if kind == "conformer" else {}
    seed = find_model(tiny_model(tmp_path / "seed", kind, **table))
    model = seed.load(seed.settings().model_copy(update={"keep_blocks": 2 if "wavlm" in kind else 1}))
    shortest = 3000 if kind == "lasr" else 700  # LASR itself fails on less.
    assert_same_logits(model, tmp_path, [shortest, 12_345, 12_505, 48_000])


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_our_transformer(norm, tmp_path):
    torch.manual_seed(0)
    model = Transformer(ModelSettings(**SMALL, norm=norm))
    model.input.load_state_dict({"gain": torch.tensor([1.5]), "bias": torch.tensor([0.3])})
    assert_same_logits(model, tmp_path, [0, 399, 560, 720, 880, 160_000])


def test_a_users_own_architecture_is_exported_if_it_can_be_traced_and_else_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    from my_parts import Recurrent

    assert_same_logits(Recurrent(ModelSettings(**SMALL)), tmp_path, [400, 720, 30_000])

    class FixedLength(SpeechModel):
        def __init__(self, settings):
            super().__init__(settings)
            self.output = torch.nn.Linear(80, self.outputs)

        def forward(self, features, lengths, rng):
            return self.output(features) / len(features), list(lengths)

    with pytest.raises(FedvoxError, match=r"other logits than the model.*traceable_logits"):
        convert(FixedLength(ModelSettings(**SMALL)), tmp_path, False)


def test_features_that_fedvox_cannot_put_into_a_graph_are_refused(tmp_path):
    model = find_model(tiny_model(tmp_path / "seed", blocks=1)).load()
    model.parts = model.parts[0], transformers.WhisperFeatureExtractor(), model.parts[2]
    with pytest.raises(FedvoxError, match=r"^fedvox cannot put the features of a WhisperFeatureExtractor"):
        convert(model, tmp_path, False)


def test_int8_quantises_every_linear_layer_and_no_feature_and_large_weights_lie_beside(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "ONE_FILE_BYTES", 0)
    torch.manual_seed(0)
    model = Transformer(ModelSettings(**SMALL))
    convert(model, tmp_path, True)
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "model.onnx.data", "symbols.json"}
    stored = onnx.load(tmp_path / "model.onnx").graph.initializer
    outputs = [tensor.dims[0] for tensor in stored if tensor.data_type == tensor.UINT8]
    linear = [layer.out_features for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    assert sorted(outputs) == sorted(linear)
    assert max(np.prod(each.dims) for each in stored) < 400 * 257  # The DFT's basis is not stored.
    found, exact = logits_of(open_session(tmp_path / "model.onnx"), SPEECH), logits_in_pytorch(model, SPEECH)
    assert 0 < np.linalg.norm(found - exact) < 0.015 * np.linalg.norm(exact)


def test_the_example_writes_what_fedvox_does_without_torch(tmp_path):
    seed = tiny_model(tmp_path / "seed", blocks=1)
    out = fedvox.export(seed, out=tmp_path / "out", format="onnx")
    clip = write_clip(tmp_path / "clip.wav", SPEECH)
    stereo = write_clip(tmp_path / "stereo.wav", soxr.resample(SPEECH, 16000, 44100)[:, None] * [0, 1], 44100)
    long = write_clip(tmp_path / "long.wav", np.resize(SPEECH, 61 * 16000))
    *lines, of_long = run_example(out, clip, stereo, long)
    expected = fedvox.transcribe(seed, [clip, stereo])
    assert fedvox.transcribe(out, [clip, stereo]) == expected
    assert [normalise(line) for line in lines] == expected and len(expected[0]) > 20
    assert len(of_long) > 0.5 * len(lines[0]) * 61 * 16000 / len(SPEECH)


def test_a_head_of_whole_words(tmp_path):
    seed = find_model(tiny_model(tmp_path / "seed", blocks=1))
    model = seed.load(seed.settings().model_copy(update={"vocabulary": ("yes", "no", "stop")}))
    torch.manual_seed(0)
    torch.nn.init.normal_(model.lm_head.weight, std=10)
    seed.family.save(model, tmp_path / "model", False)
    out = fedvox.export(tmp_path / "model", out=tmp_path / "out", format="onnx")
    assert json.loads((out / "symbols.json").read_text()) == ["", "yes ", "no ", "stop "]
    text = recognise(find_model(out).load(), SPEECH)
    assert text == recognise(model, SPEECH) and len(set(text.split())) > 1


def test_a_multilingual_seed_is_exported_with_the_adapter_of_one_language(tmp_path):
    seed, clip = tiny_mms(tmp_path / "seed"), write_clip(tmp_path / "clip.wav", SPEECH)
    out = fedvox.export(seed, out=tmp_path / "out", format="onnx", language="sr-Cyrl")
    (text,) = fedvox.transcribe(out, clip)
    assert [text] == fedvox.transcribe(seed, clip, language="sr-Cyrl") and set(text) & set("да")
