"""Writing a CTC model as one ONNX graph from samples to logits."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.decoding.sources import writable_forms
from fedvox.errors import FedvoxError, first_line, log
from fedvox.files import is_disk_full, write_json
from fedvox.models.core.ctc import run_model
from fedvox.models.core.family import Runtime
from fedvox.models.core.model import SpeechModel
from fedvox.models.onnx.model import GRAPH, INPUT, OUTPUT, logits_of, open_session
from fedvox.speech.settings import ModelSettings
from fedvox.text.words import UNSPACED

OPSET = 17
ONE_FILE_BYTES = 1.9e9  # A protobuf holds 2 GiB. Larger weights go into a file beside the graph.
# 53 frames of 20 ms. SEW pads what its pooling has dropped, and a trace only has that branch if it was taken.
_TRACED_SAMPLES = 17_160
_CHECKED_SAMPLES = (8_200, 26_001)
_BLOCK, _RUNTIME_DOMAIN = 32, "com.microsoft"  # of int8 weights
_TOLERANCE = 0.01  # of the logits' norm


class _Graph(nn.Module):
    def __init__(self, front_end: nn.Module, model: SpeechModel) -> None:
        super().__init__()
        self.front_end, self.model = front_end, model

    def forward(self, samples: Tensor) -> Tensor:
        return self.model.traceable_logits(self.front_end(samples[0]))[None]


def onnx_runtime(
    convert: Callable[[SpeechModel, Path, bool, str], None],
    load: Callable[[ModelSettings, Path], SpeechModel],
) -> Runtime:
    example = Path(__file__).with_name("example.py")
    needs = "numpy onnxruntime soundfile soxr"
    return Runtime(
        "ONNX", ("onnx", "onnxruntime"), GRAPH, convert, load, example, needs, carry_terms=_spell_terms
    )


def _spell_terms(model: SpeechModel, folder: Path, terms: Sequence[str]) -> str:
    """ONNX Runtime has no search, so the example has one, which needs the terms in the model's letters."""
    language = model.settings.language
    spelt = {term: " ".join(model.symbols.spelt_words(term, language)) for term in terms}
    # In a script without spaces, a term may start and end anywhere.
    forms = [
        form.replace(" ", "") if UNSPACED.search(form) else f" {form} "
        for form in writable_forms(spelt, "--boost")
    ]
    write_json(folder / "spelt_terms.json", forms)
    return "`transcribe.py` favours them with a beam search."


def convert(
    model: SpeechModel,
    front_end: nn.Module,
    symbols: list[str],
    folder: Path,
    int8: bool,
    privacy: str,
    cure: str,
) -> None:
    """Write the graph, with the summary of its `privacy` in its metadata.

    `symbols` are what each output writes. `cure` is what to tell the user if the model cannot be traced.
    """
    onnx, traceable = import_module("onnx"), _Graph(front_end, model).eval()
    large = sum(each.nbytes for each in model.state_dict().values()) > ONE_FILE_BYTES
    with TemporaryDirectory(dir=folder) as scratch:  # A large model is traced into a file for each tensor.
        path = Path(scratch) / GRAPH
        with refusing(cure):
            _trace(traceable, path)
            _check(model, path)
        if int8:
            path = quantised(path, large, "/front_end/")
        graph = onnx.load(path)
    batch, _, outputs = graph.graph.output[0].type.tensor_type.shape.dim
    batch.dim_value, outputs.dim_value = 1, model.outputs
    facts = {
        "sample_rate": SAMPLE_RATE,
        "frames_per_second": model.frames_per_second,
        "outputs": model.outputs,
        "blank": model.symbols.blank,
        "privacy": privacy,
    }
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in facts.items()})
    onnx.save(graph, folder / GRAPH, save_as_external_data=large, location=f"{GRAPH}.data")
    write_json(folder / "symbols.json", symbols)


def _trace(traceable: _Graph, path: Path) -> None:
    # The tracer, because torch.export takes ten times as long. What a trace can get wrong, `_check` finds.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            traceable,
            (torch.from_numpy(_probe(_TRACED_SAMPLES))[None],),
            str(path),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {1: "length"}, OUTPUT: {1: "frames"}},
            opset_version=OPSET,
            dynamo=False,
        )


@torch.no_grad()
def _check(model: SpeechModel, path: Path) -> None:
    """Compare the graph with the model and its own extractor, at other lengths than the traced one."""
    session, extractor = open_session(path), model.extractor
    for samples in map(_probe, _CHECKED_SAMPLES):
        features = extractor.plain(extractor.extract_uncached(samples))
        expected = run_model(model, features, [len(features)], np.random.default_rng(0))[0].numpy()
        found = logits_of(session, samples)
        same_shape = found.shape == expected.shape
        if not (same_shape and np.linalg.norm(found - expected) <= _TOLERANCE * np.linalg.norm(expected)):
            raise ValueError(f"the graph gives other logits than the model for {len(samples):,} samples")


def _probe(samples: int) -> np.ndarray:
    """Noise that swells and fades, so that frames differ."""
    envelope = 0.06 + 0.05 * np.sin(np.arange(samples) * 20 / SAMPLE_RATE)
    return (np.random.default_rng(samples).standard_normal(samples) * envelope).astype(np.float32)


@contextmanager
def refusing(cure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Neither the tracer's errors nor the runtime's have a narrower base class.
        if is_disk_full(error):
            raise
        cause = first_line(error) or type(error).__name__
        raise FedvoxError(f"This model cannot be exported to ONNX: {cause}. {cure}.") from None


def quantised(path: Path, large: bool, exempt: str) -> Path:
    """The linear layers get 8-bit weights, with a scale for each block of their inputs.

    The runtime scales those inputs block by block too, as each clip comes, so a few large channels cost the
    others no precision, and no data is needed for calibration. Convolutions stay in float32, as do the nodes
    whose names begin with `exempt`. ONNX Runtime's own tool for this configures the caller's logging.
    """
    log.info("Quantising the weights.")
    onnx, result = import_module("onnx"), path.with_name("int8.onnx")
    model = onnx.load(path)
    graph, matrices = (
        model.graph,
        {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 2},
    )
    uses = Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        # A linear layer is traced as Gemm if its input has two axes. Its matrix is then transposed.
        options = {option.name: onnx.helper.get_attribute_value(option) for option in node.attribute}
        is_gemm = node.op_type == "Gemm" and options == {"alpha": 1, "beta": 1, "transB": 1}
        tensor = matrices.get(node.input[1]) if is_gemm or node.op_type == "MatMul" else None
        if tensor is None or uses[tensor.name] > 1 or node.name.startswith(exempt):
            continue
        matrix = onnx.numpy_helper.to_array(tensor).T if is_gemm else onnx.numpy_helper.to_array(tensor)
        shape, (weights, scales) = dict(zip("KN", matrix.shape, strict=True)), _in_blocks(matrix)
        graph.initializer.append(onnx.numpy_helper.from_array(scales, f"{tensor.name}.scales"))
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
        node.op_type, node.domain = "MatMulNBits", _RUNTIME_DOMAIN
        bias = ["", "", node.input[2]] if len(node.input) > 2 else []  # after two inputs that are not used
        node.input[2:] = [f"{tensor.name}.scales", *bias]
        del node.attribute[:]
        # At this accuracy level the products are in 8 bits too.
        settings = shape | {"bits": 8, "block_size": _BLOCK, "accuracy_level": 4}
        node.attribute.extend(starmap(onnx.helper.make_attribute, settings.items()))
    model.opset_import.append(onnx.helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    onnx.save(model, result, save_as_external_data=large, location=f"{result.name}.data")
    return result


def _in_blocks(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [inputs, outputs] to bytes [outputs, blocks, _BLOCK] in which 128 is 0, and each block's scale."""
    blocks = np.pad(matrix.T, ((0, 0), (0, -len(matrix) % _BLOCK))).reshape(matrix.shape[1], -1, _BLOCK)
    scales = np.abs(blocks).max(2).clip(1e-30) / np.float32(127)
    return (np.round(blocks / scales[..., None]) + 128).astype(np.uint8), scales
