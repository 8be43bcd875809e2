"""Writing Parakeet as two graphs: the encoder, and one step of the prediction and joint networks."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvox.errors import FedvoxError
from fedvox.files import write_json, write_text
from fedvox.models.core.family import CONFIG, Runtime
from fedvox.models.core.model import SpeechModel
from fedvox.models.onnx.conversion import ONE_FILE_BYTES, OPSET, refusing
from fedvox.models.onnx.model import open_session
from fedvox.models.onnx.quantising import quantised_graph
from fedvox.models.parakeet.model import ParakeetModel
from fedvox.models.parakeet.onnx import model as exported

_CURE = "Use --format huggingface"
_TRACED_FRAMES, _CHECKED_FRAMES = 50, 131
_TOLERANCE = 0.01  # of an output's norm


class _Encoder(nn.Module):
    """It takes a padded batch, as onnx-asr gives it."""

    inputs: ClassVar = {"audio_signal": {0: "clips", 2: "mel_frames"}, "length": {0: "clips"}}
    outputs: ClassVar = {"outputs": {0: "clips", 2: "frames"}, "encoded_lengths": {0: "clips"}}

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.encoder, self.projector = network.encoder, network.encoder_projector

    def forward(self, mel: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        result = self.encoder(mel.transpose(1, 2), torch.arange(mel.shape[2]) < lengths[:, None])
        return self.projector(result.last_hidden_state).transpose(1, 2), result.attention_mask.long().sum(1)


class _Decoder(nn.Module):
    inputs: ClassVar = {name: {int("states" in name): "clips"} for name in exported.DECODER_INPUTS}
    outputs: ClassVar = {
        name: {int("states" in name): "clips"}
        for name in ("outputs", "prednet_lengths", "output_states_1", "output_states_2")
    }

    def __init__(self, model: ParakeetModel) -> None:
        super().__init__()
        self.decoder, self.joint, self._step = model.parts[0].decoder, model.parts[0].joint, model.step

    def forward(self, frames: Tensor, tokens: Tensor, lengths: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        logits, after = self._step(frames[:, :, 0], tokens[:, 0].long(), torch.stack(state))
        return logits[:, None, None], lengths.clone(), after[0], after[1]


class _Pointwise(nn.Module):
    """A convolution of width 1 as a matrix product, which is what gets quantised."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(convolution.weight.squeeze(2)), convolution.bias

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden.transpose(1, 2), self.weight, self.bias).transpose(1, 2)


@torch.no_grad()
def convert(model: SpeechModel, folder: Path, int8: bool, privacy: str) -> None:
    assert isinstance(model, ParakeetModel)
    network, preprocessor, tokenizer = model.parts
    if model.durations != list(range(len(model.durations))) or preprocessor.feature_size not in (80, 128):
        raise FedvoxError(f"onnx-asr takes 80 or 128 mel bins, and durations that count up from 0. {_CURE}.")
    facts = {
        "blank": model.blank,
        "durations": len(model.durations),
        "tokens_a_frame": model.tokens_a_frame,
        "frames_per_second": model.frames_per_second,
        "privacy": privacy,
    }
    with TemporaryDirectory(dir=folder) as scratch:  # A large model is traced into a file for each tensor.
        for name, trace in ((exported.ENCODER, _trace_encoder), (exported.DECODER, _trace_decoder)):
            path = Path(scratch, f"{name}.onnx")
            with refusing(_CURE):
                trace(model, path)
            _store(path, exported.graph_path(folder, name, int8), int8, facts)
    pieces = [*tokenizer.convert_ids_to_tokens(range(model.blank)), "<blk>"]
    write_text(folder / exported.VOCABULARY, "".join(f"{piece} {n}\n" for n, piece in enumerate(pieces)))
    settings = {
        "model_type": "nemo-conformer-tdt",
        "features_size": preprocessor.feature_size,
        "subsampling_factor": network.config.encoder_config.subsampling_factor,
        "max_tokens_per_step": model.tokens_a_frame,
    }
    write_json(folder / CONFIG, settings)
    for part in (preprocessor, tokenizer):
        part.save_pretrained(folder / exported.PROCESSOR)


def _trace_encoder(model: ParakeetModel, path: Path) -> None:
    bins, rng = model.parts[1].feature_size, np.random.default_rng(0)
    traced = torch.from_numpy(rng.standard_normal((2, bins, _TRACED_FRAMES), np.float32))
    with _pointwise_as_products(model):
        _trace(_Encoder(model.parts[0]), (traced, torch.tensor([_TRACED_FRAMES - 1, 9])), path)
    mel = rng.standard_normal((_CHECKED_FRAMES, bins), np.float32)
    _check(exported.encoded(open_session(path), mel), model.encode([torch.from_numpy(mel)])[0])


def _trace_decoder(model: ParakeetModel, path: Path) -> None:
    (layers, channels), generator = model.state_shape, torch.Generator().manual_seed(0)

    def step_of(rows: int) -> tuple[Tensor, Tensor, Tensor]:
        state = torch.randn(2, layers, rows, channels, generator=generator)
        return torch.randn(rows, channels, generator=generator), torch.arange(rows), state

    _trace(_Decoder(model), exported.decoder_inputs(*step_of(2)), path)
    checked = step_of(3)
    for ours, theirs in zip(
        exported.stepped(open_session(path), *checked), model.step(*checked), strict=True
    ):
        _check(ours, theirs)


def _trace(graph: _Encoder | _Decoder, inputs: tuple[Tensor, ...], path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph.eval(),
            inputs,
            str(path),
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_axes=graph.inputs | graph.outputs,
            opset_version=OPSET,
            dynamo=False,
        )


def _check(of_graph: Tensor, of_model: Tensor) -> None:
    """At other sizes than the traced ones, which a trace may have kept as constants."""
    if of_graph.shape != of_model.shape or not (of_graph - of_model).norm() <= _TOLERANCE * of_model.norm():
        raise ValueError("the graph gives other outputs than the model")


def _store(traced: Path, path: Path, int8: bool, facts: Mapping[str, object]) -> None:
    onnx = import_module("onnx")
    graph = quantised_graph(traced, "/encoder/subsampling/") if int8 else onnx.load(traced)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in facts.items()})
    large = sum(tensor.ByteSize() for tensor in graph.graph.initializer) > ONE_FILE_BYTES
    onnx.save(graph, path, save_as_external_data=large, location=f"{path.name}.data")


@contextmanager
def _pointwise_as_products(model: ParakeetModel) -> Iterator[None]:
    convolutions = {name: module for name, module in model.named_modules() if ".pointwise_conv" in name}
    try:
        for name, convolution in convolutions.items():
            model.set_submodule(name, _Pointwise(convolution))
        yield
    finally:
        for name, convolution in convolutions.items():
            model.set_submodule(name, convolution)


ONNX_ASR = Runtime(
    "onnx-asr",
    ("onnx", "onnxruntime"),
    exported.VOCABULARY,  # The graphs' names depend on their precision.
    convert,
    exported.OnnxParakeet,
    Path(__file__).with_name("example.py"),
    "onnx-asr onnxruntime soundfile soxr",
)
