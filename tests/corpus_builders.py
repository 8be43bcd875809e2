"""Tiny corpora for tests."""

import json
from types import SimpleNamespace

import av
import numpy as np
import soundfile

from fedvox import prepare
from fedvox.manifest.index import Manifest


def tone(seconds, rate=16000):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)


def write_clip(path, seconds=0.5, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone(seconds, rate), rate, **options)
    return path


def sweep(seconds, rate=16000):
    """A rising tone, in which no two moments are alike."""
    time = np.arange(round(seconds * rate)) / rate
    return 0.5 * np.sin(2 * np.pi * (100 * time + 2 * time**2))


def encode(path, container, codec, samples, rate=16000, piped=False, title=None, **options):
    """Write mono audio with FFmpeg. If `piped`, it cannot go back to fill in the header."""
    with (
        path.open("wb") as file,
        av.open(SimpleNamespace(write=file.write) if piped else file, "w", container, options) as output,
    ):
        if title:
            output.metadata["title"] = title
        stream = output.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32([samples]), format="flt", layout="mono")
        frame.rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_call(path, seconds=1):
    """Two channels, whose samples are all 0.25 and all 0.5."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.tile([0.25, 0.5], (round(seconds * 16000), 1)), 16000)
    return path


def levels(manifest):
    """Which channel of `write_call` each utterance has: 0.25, 0.5, or 0.375 for both."""
    return [float(utterance.samples()[0]) for utterance in manifest]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def prepared(source, out, **options):
    """The manifests that `prepare` writes, by name, and what it skips, by reason."""
    result = prepare(source, out, **options)
    return {name: Manifest(summary.path) for name, summary in result.splits.items()}, result.skipped


def said(manifest):
    return [(utterance.speaker, utterance.text) for utterance in manifest]


def spans(manifest):
    return [(utterance.offset, utterance.duration) for utterance in manifest]
