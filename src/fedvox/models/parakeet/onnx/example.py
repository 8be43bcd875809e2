"""Transcribe recordings with the model in this folder.

pip install onnx-asr onnxruntime soundfile soxr
python transcribe.py recording.wav
"""

import sys
from pathlib import Path

import onnx_asr
import soundfile
import soxr

FOLDER, RATE = Path(__file__).parent, 16000
quantization = "int8" if any(FOLDER.glob("*.int8.onnx")) else None
model = onnx_asr.load_model("nemo-conformer-tdt", FOLDER, quantization=quantization)

for path in sys.argv[1:]:
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples, texts = soxr.resample(channels.mean(1), rate, RATE), []
    while len(samples) > RATE // 10:
        cut = len(samples)
        if cut > 35 * RATE:  # A long recording is cut every 20 to 30 s, where it is quietest.
            cut = int((20.1 + samples[20 * RATE : 30 * RATE].reshape(50, -1).std(1).argmin() / 5) * RATE)
        texts.append(model.recognize(samples[:cut]))
        samples = samples[cut:]
    print(*" ".join(texts).split())
