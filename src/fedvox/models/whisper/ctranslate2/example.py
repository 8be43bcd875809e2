"""Transcribe recordings with the model in this folder.

pip install faster-whisper
python transcribe.py recording.wav
"""

import json
import sys
from pathlib import Path

import numpy as np
from faster_whisper import WhisperModel, decode_audio

FOLDER = Path(__file__).parent
model = WhisperModel(str(FOLDER), device="cpu")
language = json.loads((FOLDER / "export.json").read_text(encoding="utf-8"))["model"]["language"]
suppressed = json.loads((FOLDER / "config.json").read_text(encoding="utf-8"))["suppress_ids"]
terms = (FOLDER / "terms.txt").read_text(encoding="utf-8") if (FOLDER / "terms.txt").exists() else ""

for path in sys.argv[1:]:
    samples = decode_audio(path)
    missing = model.feature_extractor.n_samples - len(samples)
    segments, _ = model.transcribe(
        # Training pads a clip with silence. faster-whisper would pad its features with zeros, which differs.
        np.pad(samples, (0, max(0, missing))),
        language=language,
        beam_size=1,
        temperature=0,
        suppress_tokens=list(suppressed),
        without_timestamps=missing >= 0,  # In a longer recording, they tell where the next window starts.
        condition_on_previous_text=False,
        hotwords=", ".join(terms.splitlines()) or None,
    )
    print("".join(segment.text for segment in segments).strip())
