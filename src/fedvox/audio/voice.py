"""Voice activity detection with Silero's model, through ONNX Runtime."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import scipy

from fedvox.audio.log_mel import HOP

DETECTOR = "silero 6.3, rule 2"  # Names its results in the cache. A change to them must change it.
DOUBTFUL, CERTAIN = 1, 2  # grades of speech. A frame without any has 0.

_MODEL = "silero_vad/data/silero_vad_16k_sequence.onnx"
_STEP, _CONTEXT = 512, 64  # samples: the model's frame of 32 ms, and what it reads of the frame before
_RUN_UP = 6  # steps of silence before a clip. Without them the model misses words that fill their clip.
_NEARBY = 47  # steps on each side, 1.5 s
# The model misses very quiet speech, so the loudest nearby sample is brought to this peak, by 44 dB at most.
_PEAK, _LEAST_PEAK = 0.5, 0.003
_LULL_DECIBELS, _LULL_STEPS = 15, 4
# A run of steps above the first probability is speech if it reaches the second and lasts long enough.
_EDGE, _CORE = 0.15, 0.3
# In sums of probabilities. Notes of music give short runs too, but only a word stands out from what is near.
_SURE_RUN, _WORD_RUN, _WORD_DECIBELS = 11, 1.2, 8
_SURE_SHARE = 0.1  # of a short clip is enough too, as when it holds one word in loud noise
# A melody can pass for a word in noise. It seldom reaches this probability, or this height above the nearby
# lulls. A clip of at most so many steps, 2 s, is too short to be music.
_CERTAIN_PROBABILITY, _CERTAIN_DECIBELS, _ONE_WORD_STEPS = 0.99, 24, 63


def detect_speech(samples: np.ndarray) -> np.ndarray:
    """For each frame of 10 ms, whether someone speaks. The clip may last some minutes."""
    return grade_speech(samples) > 0


def grade_speech(samples: np.ndarray) -> np.ndarray:
    """For each frame of 10 ms, 0, DOUBTFUL or CERTAIN."""
    frames = -(-len(samples) // HOP)
    if not frames:
        return np.zeros(0, np.uint8)
    steps = np.pad(samples - samples.mean(), (0, -len(samples) % _STEP)).reshape(-1, _STEP)
    loudness, grades = decibels(steps), np.zeros(len(steps), np.uint8)
    peaks = scipy.ndimage.maximum_filter1d(np.abs(steps).max(1), 2 * _NEARBY + 1)
    levelled = steps * (_PEAK / peaks.clip(_LEAST_PEAK))[:, None]
    probabilities = np.concatenate([_probabilities(part) for part in np.split(levelled, _restarts(loudness))])
    voiced = probabilities > _EDGE
    others = np.pad(np.where(voiced, loudness.min(), loudness), _NEARBY, "minimum")
    for (run,) in scipy.ndimage.find_objects(scipy.ndimage.label(voiced)[0]):
        background = np.percentile(others[run.start : run.stop + 2 * _NEARBY], 85)
        stands_out = loudness[run].max() > background + _WORD_DECIBELS
        needed = _WORD_RUN if stands_out else np.clip(_SURE_SHARE * len(steps), 2 * _WORD_RUN, _SURE_RUN)
        if probabilities[run].max() > _CORE and probabilities[run].sum() > needed:
            lulls = np.percentile(loudness[max(0, run.start - _NEARBY) : run.stop + _NEARBY], 30)
            certain = (
                probabilities[run].max() > _CERTAIN_PROBABILITY
                or loudness[run].max() > lulls + _CERTAIN_DECIBELS
                or len(steps) <= _ONE_WORD_STEPS
            )
            grades[run] = CERTAIN if certain else DOUBTFUL
    return grades[np.arange(frames) * HOP // _STEP]


def decibels(frames: np.ndarray) -> np.ndarray:
    """The level of each row of samples, relative to full scale."""
    return 10 * np.log10(frames.var(1) + 1e-12)


def _restarts(loudness: np.ndarray) -> list[int]:
    """Steps in the middle of lulls, at which the model forgets what it has heard.

    Otherwise it gets used to a word that is said again and again, and takes it for background.
    """
    quiet = loudness < scipy.ndimage.maximum_filter1d(loudness, 2 * _NEARBY + 1) - _LULL_DECIBELS
    restarts = [0]
    for (lull,) in scipy.ndimage.find_objects(scipy.ndimage.label(quiet)[0]):
        middle = (lull.start + lull.stop) // 2
        if lull.stop - lull.start >= _LULL_STEPS and middle - restarts[-1] > _NEARBY:
            restarts.append(middle)
    return restarts[1:]


def _probabilities(steps: np.ndarray) -> np.ndarray:
    """Of speech, for each row of samples."""
    padded = np.pad(steps, ((_RUN_UP + 1, 0), (0, 0)))
    inputs = np.concatenate([padded[:-1, -_CONTEXT:], padded[1:]], 1, dtype=np.float32)
    state = np.zeros((1, 1, 128), np.float32)
    (probabilities,) = _session().run(["speech_probs"], {"input": inputs, "h": state, "c": state})
    return probabilities.ravel()[_RUN_UP:]


@cache
def _session() -> Any:
    import onnxruntime  # Most commands never detect speech.

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # The model is too small for more.
    # Importing Silero's package would load PyTorch, and change its number of threads.
    model = str(distribution("silero-vad").locate_file(_MODEL))
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
