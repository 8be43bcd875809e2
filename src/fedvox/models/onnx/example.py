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
listed = FOLDER / "spelt_terms.json"
terms = set(json.loads(listed.read_text(encoding="utf-8"))) if listed.exists() else set()
beginnings = {term[:length] for term in terms for length in range(len(term) + 1)}
BONUS, BEAM = 0.7, 32  # for each letter of a term; and the hypotheses that are kept


def transcribe(samples: np.ndarray) -> str:
    """From mono float32 samples at 16 kHz, between -1 and 1. The graph computes the features."""
    (logits,) = session.run(["logits"], {"samples": samples[None]})
    if terms:
        return search(logits[0])
    return "".join(symbols[number] for number, _ in groupby(logits[0].argmax(1)))


def search(logits: np.ndarray) -> str:
    """CTC's prefix beam search, in which a term earns a bonus. A term under way borrows its share."""
    scores = {(" ", -1): 0.0}  # by the text and the last output
    earned = {" ": (0, " ")}  # by text: the letters of its whole terms, and the beginning that it ends in
    for frame in logits - logits.max(1, keepdims=True):
        following: dict[tuple[str, int], float] = {}
        for number in np.flatnonzero(frame > -10).tolist():
            for (text, last), score in scores.items():
                added = symbols[number].lower() * (number != last)
                longer = text + (added.lstrip() if text.endswith(" ") else added)
                earned[longer] = extended(*earned[text], longer[len(text) :])
                total = following.get((longer, number), -np.inf)
                following[longer, number] = np.logaddexp(total, score + frame[number])
        ranks = {
            key: following[key] + BONUS * (earned[key[0]][0] + len(earned[key[0]][1].strip()))
            for key in following
        }
        scores = {key: following[key] for key in sorted(ranks, key=ranks.__getitem__)[-BEAM:]}
        earned = {text: earned[text] for text, _ in scores}
    return max(scores, key=lambda key: scores[key] + BONUS * extended(*earned[key[0]], " ")[0])[0]


def extended(letters: int, begun: str, added: str) -> tuple[int, str]:
    for letter in added:
        begun += letter
        while begun not in beginnings:
            begun = begun[1:]
        letters += len(begun.strip()) * (begun in terms)
        if begun in terms and not any(begun + symbol[:1] in beginnings for symbol in symbols if symbol):
            begun = " " * begun.endswith(" ")
    return letters, begun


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
