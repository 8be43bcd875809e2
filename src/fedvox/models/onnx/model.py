"""An exported CTC model, run by ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.errors import FedvoxError, first_line
from fedvox.models.core.model import ExportedModel
from fedvox.plugins import require
from fedvox.speech.extractor import Extractor
from fedvox.speech.settings import ModelSettings

GRAPH = "model.onnx"  # in an export's folder
INPUT, OUTPUT = "samples", "logits"


class Samples(Extractor):
    """The graph computes its own features."""

    key = "samples 1"
    shape = SAMPLE_RATE, 1
    dtype = np.float32

    def extract(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.asarray(samples, np.float32)[:, None] for samples in clips]

    def plain(self, features: np.ndarray) -> np.ndarray:
        return features


class OnnxModel(ExportedModel):
    def __init__(self, settings: ModelSettings, folder: Path) -> None:
        super().__init__(settings)
        self._session, self.extractor = open_session(folder / GRAPH), Samples()
        facts = self._session.get_modelmeta().custom_metadata_map
        if not facts.keys() >= {"outputs", "blank", "frames_per_second"}:
            raise FedvoxError(f"{folder / GRAPH} lacks the metadata that fedvox wrote. Export it again.")
        self.outputs, self.frames_per_second = int(facts["outputs"]), float(facts["frames_per_second"])
        self.blank = int(facts["blank"])

    def forward(
        self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        logits = [
            logits_of(self._session, clip.numpy()[:, 0]) for clip in features.cpu().split(list(lengths))
        ]
        return torch.from_numpy(np.concatenate(logits)).to(features.device), list(map(len, logits))


def open_session(graph: Path) -> Any:
    runtime = require("onnxruntime", "onnx", "An ONNX model")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.enable_cpu_mem_arena = False  # With clips of many lengths, the arena only ever grows.
    options.log_severity_level = 4  # Its errors are raised too.
    try:
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no narrower base class.
        raise FedvoxError(
            f"ONNX Runtime cannot load {graph}: {first_line(error)}. Export it again."
        ) from None


def logits_of(session: Any, samples: np.ndarray) -> np.ndarray:
    """[frames, outputs] of one clip."""
    return session.run([OUTPUT], {INPUT: samples[None]})[0][0]
