"""What a model computes from a clip before any search, kept on disk so that many searches can be tried."""

import time
from pathlib import Path

import numpy as np
import torch

from fedvox.files import replacing
from fedvox.manifest.index import Utterance
from fedvox.models.core.ctc import CtcTranscriber, run_model
from fedvox.models.core.model import SpeechModel


@torch.no_grad()
def kept_output(model: SpeechModel, clip: Utterance, path: Path) -> tuple[np.ndarray, float]:
    """A CTC model's logits or a frozen encoder's output, and the CPU seconds that it took from the file."""
    if not path.exists():
        started = time.process_time()
        output = model.extractor.plain(model.extractor.extract_uncached(clip.samples()))
        if isinstance(model.transcriber, CtcTranscriber):
            output = run_model(model, output, [len(output)], np.random.default_rng(0))[0].cpu().numpy()
        seconds = time.process_time() - started
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, output=output, seconds=seconds)
    with np.load(path) as kept:
        return kept["output"], float(kept["seconds"])
