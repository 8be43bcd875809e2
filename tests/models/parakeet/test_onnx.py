"""An export writes in onnx-asr, and in fedvox, what the model does."""

import numpy as np
import onnx_asr
import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.models.folder import find_model
from fedvox.models.recognition import hypotheses
from tests.exports import run_example, synthetic_clip, write_clip

CLIPS = [np.concatenate([synthetic_clip(row) for row in range(count)]) for count in (1, 5)]


def decoded(folder):
    return hypotheses(find_model(folder).recogniser(None, "float32"), CLIPS, None)


def texts(folder):
    return [clip.text for clip in decoded(folder)]


@pytest.fixture(scope="module")
def int8(seed, tmp_path_factory):
    return fedvox.export(seed, out=tmp_path_factory.mktemp("onnx") / "out", format="onnx", int8=True)


def test_in_float32_the_transcripts_and_times_are_the_models_even_in_a_padded_batch(seed, tmp_path):
    out = fedvox.export(seed, out=tmp_path / "out", format="onnx")
    assert [(clip.text, clip.spans) for clip in decoded(out)] == [
        (clip.text, clip.spans) for clip in decoded(seed)
    ]
    theirs = onnx_asr.load_model("nemo-conformer-tdt", out).recognize(CLIPS)
    # onnx-asr leaves out a space before a mark.
    assert [text.replace(" ", "") for text in theirs] == [text.replace(" ", "") for text in texts(seed)]
    (out / "decoder_joint-model.onnx").unlink()
    with pytest.raises(FedvoxError, match=r"decoder_joint-model\.onnx.*Export it again"):
        decoded(out)


def test_in_int8_the_graphs_have_8_bit_weights_and_the_card_has_the_licence(int8):
    assert b"MatMulNBits" in (int8 / "encoder-model.int8.onnx").read_bytes()
    theirs = onnx_asr.load_model("nemo-conformer-tdt", int8, quantization="int8").recognize(CLIPS[0])
    assert theirs.replace(" ", "") == texts(int8)[0].replace(" ", "") != ""
    card = (int8 / "README.md").read_text()
    assert "license: cc-by-4.0\n---" in card and "NVIDIA" in card


@pytest.mark.slow
def test_the_example_needs_neither_torch_nor_fedvox_and_takes_long_recordings(int8, tmp_path):
    paths = (
        write_clip(tmp_path / "a.wav", CLIPS[0]),
        write_clip(tmp_path / "b.wav", np.resize(CLIPS[1], 640_000)),
    )
    short, long = run_example(int8, *paths)
    assert 0 < 20 * len(short) < len(long)
