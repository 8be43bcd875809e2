"""Writing a CTC model as one ONNX graph from samples to logits."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.decoding.sources import writable_forms
from fedvox.errors import FedvoxError, first_line
from fedvox.files import is_disk_full, write_json
from fedvox.models.core.ctc import run_model
from fedvox.models.core.family import Runtime
from fedvox.models.core.model import SpeechModel
from fedvox.models.onnx.model import GRAPH, INPUT, OUTPUT, logits_of, open_session
from fedvox.models.onnx.quantising import quantised_graph
from fedvox.speech.settings import ModelSettings
from fedvox.text.words import UNSPACED

OPSET = 17
ONE_FILE_BYTES = 1.9e9  # A protobuf holds 2 GiB. Larger weights go into a file beside the graph.
# 53 frames of 20 ms. SEW pads what its pooling has dropped, and a trace only has that branch if it was taken.
_TRACED_SAMPLES = 17_160
_CHECKED_SAMPLES = (8_200, 26_001)
_TOLERANCE = 0.01  # of the logits' norm


class _Graph(nn.Module):
    def __init__(self, front_end: nn.Module, model: SpeechModel) -> None:
        super().__init__()
        self.front_end, self.model = front_end, model

    def forward(self, samples: Tensor) -> Tensor:
        return self.model.traceable_logits(self.front_end(samples[0]))[None]


def onnx_export_format(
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
        graph = quantised_graph(path, "/front_end/") if int8 else onnx.load(path)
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
