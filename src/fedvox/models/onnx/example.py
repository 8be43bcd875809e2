"""Transcribe recordings with the model in this folder.

pip install numpy onnxruntime soundfile soxr
python transcribe.py recording.wav
"""

import json
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import soxr

FOLDER, RATE = Path(__file__).parent, 16000
session = onnxruntime.InferenceSession(FOLDER / "model.onnx", providers=["CPUExecutionProvider"])
symbols = json.loads((FOLDER / "symbols.json").read_text(encoding="utf-8"))


def transcribe(samples: np.ndarray) -> str:
    """From mono float32 samples at 16 kHz, between -1 and 1. The graph computes the features."""
    (logits,) = session.run(["logits"], {"samples": samples[None]})
    return "".join(symbols[number] for number, _ in groupby(logits[0].argmax(1)))


def pieces(samples: np.ndarray) -> Iterator[np.ndarray]:
    """Attention's cost is quadratic, so cut a long recording every 20 to 30 s, where it is quietest."""
    while len(samples) > 60 * RATE:
        loudness = samples[20 * RATE : 30 * RATE].reshape(50, -1).std(1)
        cut = int((20.1 + loudness.argmin() / 5) * RATE)
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


for path in sys.argv[1:]:
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    texts = map(transcribe, pieces(soxr.resample(channels.mean(1), rate, RATE)))
    print(*" ".join(texts).split())
