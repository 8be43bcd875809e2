"""Make the synthetic corpus that ships inside the package. Needs Debian's espeak-ng (1.51).

    python scripts/make_synthetic_corpus.py

Every speaker is an espeak-ng voice with its own pitch, formants and pace. The seed's speakers have
English accents and a clean channel. The users have foreign accents and speak over a telephone band.
"""

import io
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy import signal

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.manifest.index import Utterance
from fedvox.manifest.synthetic import FOLDER
from fedvox.manifest.writing import write_manifest
from fedvox.text import normalise

WORDS = ["yes", "no", "up", "down", "left", "right", "stop", "go", "bed", "cat", "happy"]
PHRASES = ["go left", "go right", "go up", "go down", "turn left", "turn right", "happy cat", "go to bed"]
ENGLISH = ["en-us"] * 5 + ["en-us-nyc", "en", "en-gb-x-rp", "en-gb-scotland", "en-gb-x-gbclan", "en-029"]
FOREIGN = ["de", "es", "it", "pl", "nl"]
# part: speakers, accents, words a speaker, phrases a speaker
PARTS = {
    "seed": (380, ENGLISH, 11, 1),
    "seed-dev": (20, ENGLISH, 11, 1),
    "users": (1200, FOREIGN, 2, 1),
    "dev": (60, FOREIGN, 3, 1),
    "test": (100, FOREIGN, 3, 1),
}
READERS = 8  # of the part `sentences`, which models are calibrated on
SPEAKERS_PER_FILE = 20  # An Ogg header is as large as a word, so clips share files.
OPUS_LEVEL = 0.983  # libsndfile maps this to about 10 kbit/s.
GAP = np.zeros(SAMPLE_RATE // 50)
TELEPHONE = signal.butter(4, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")


def random_voice(rng: np.random.Generator) -> str:
    """The text of an espeak-ng variant file. Higher voices get shorter vocal tracts."""
    height = rng.uniform()
    pitch, tract = 70 + 130 * height, 92 + 26 * height + rng.normal(0, 4)
    lines = ["language variant", "name speaker", f"pitch {pitch:.0f} {pitch * rng.uniform(1.15, 1.7):.0f}"]
    for formant in range(9):
        centre, strength, width = tract + rng.normal(0, 4), rng.uniform(65, 110), rng.uniform(90, 170)
        lines.append(f"formant {formant} {centre:.0f} {strength:.0f} {width:.0f}")
    lines += [f"roughness {rng.integers(4)}", f"flutter {rng.integers(8)}"]
    lines.append(f"consonants {rng.integers(50, 140)} {rng.integers(50, 140)}")
    if rng.uniform() < 0.35:
        lines.append(f"klatt {rng.integers(1, 5)}")
    elif rng.uniform() < 0.5:
        lines.append("breath " + " ".join(str(level) for level in rng.integers(0, 4, 8)))
    return "\n".join(lines) + "\n"


def speak(text: str, accent: str, pace: float, data: Path) -> np.ndarray:
    command = ["espeak-ng", f"--path={data}", "-v", f"{accent}+speaker", "-s", f"{pace:.0f}", "-a", "60"]
    wave = subprocess.run([*command, "--stdout", text], capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wave))
    samples = soxr.resample(samples, rate, SAMPLE_RATE)
    audible = np.flatnonzero(np.abs(samples) > 0.004 * np.abs(samples).max())
    return samples[audible[0] : audible[-1]]


def record_speaker(part: str, data: Path, rng: np.random.Generator) -> list[tuple[str, np.ndarray]]:
    _, accents, words, phrases = PARTS[part]
    (data / "espeak-ng-data/voices/!v/speaker").write_text(random_voice(rng))
    accent, pace = rng.choice(accents), rng.uniform(130, 200)
    clips = []
    for text in [*rng.choice(WORDS, words, replace=False), *rng.choice(PHRASES, phrases)]:
        samples = speak(
            text + rng.choice([".", ".", ",", "!", "?"]), accent, pace * rng.uniform(0.9, 1.1), data
        )
        if accent in FOREIGN:
            samples = signal.sosfilt(TELEPHONE, samples)
        # Room for the transcript: CTC needs a frame of 30 ms for each symbol and for the spaces around it.
        margin = max(len(GAP), ((len(text) + 5) * 480 - len(samples)) // 2)
        samples = np.pad(0.5 * samples / np.abs(samples).max(), margin)
        clips.append((str(text), samples[: len(samples) // 160 * 160]))
    return clips


def make_part(part: str, data: Path, rng: np.random.Generator) -> None:
    utterances, count = [], PARTS[part][0]
    for first in range(0, count, SPEAKERS_PER_FILE):
        path = FOLDER / "audio" / f"{part}-{first // SPEAKERS_PER_FILE}.opus"
        with soundfile.SoundFile(
            path, "w", SAMPLE_RATE, 1, format="OGG", subtype="OPUS", compression_level=OPUS_LEVEL
        ) as file:
            for number in range(first, min(count, first + SPEAKERS_PER_FILE)):
                for text, samples in record_speaker(part, data, rng):
                    offset, duration = file.frames / SAMPLE_RATE, len(samples) / SAMPLE_RATE
                    utterances.append(Utterance(str(path), text, duration, f"{part}-{number}", offset))
                    file.write(np.concatenate([samples, GAP]))
    write_manifest(FOLDER / f"{part}.jsonl", utterances, corpus="synthetic", language="en")
    print(part, len(utterances), "clips,", round(sum(each.duration for each in utterances)), "s", flush=True)


def make_sentences(data: Path, rng: np.random.Generator) -> None:
    """Read speech with silence around it and some noise, so that a recogniser is unsure of some words."""
    texts, utterances = Path(__file__).with_name("sentences.txt").read_text().splitlines(), []
    path = FOLDER / "audio" / "sentences.opus"
    with soundfile.SoundFile(
        path, "w", SAMPLE_RATE, 1, format="OGG", subtype="OPUS", compression_level=OPUS_LEVEL
    ) as file:
        for number, own in enumerate(np.array_split(texts, READERS)):
            (data / "espeak-ng-data/voices/!v/speaker").write_text(random_voice(rng))
            accent, pace, snr = rng.choice(ENGLISH), rng.uniform(140, 190), rng.uniform(15, 35)
            for text in map(str, own):
                samples = speak(text, accent, pace, data)
                noise = 0.5 * samples.std() / np.abs(samples).max() / 10 ** (snr / 20)
                samples = np.pad(0.5 * samples / np.abs(samples).max(), SAMPLE_RATE // 4)
                samples = (samples + rng.normal(0, noise, len(samples)))[: len(samples) // 160 * 160]
                place = len(samples) / SAMPLE_RATE, f"sentences-{number}", file.frames / SAMPLE_RATE
                utterances.append(Utterance(str(path), normalise(text, "en"), *place, written=text))
                file.write(samples)
    write_manifest(FOLDER / "sentences.jsonl", utterances, corpus="synthetic", language="en")


def main() -> None:
    version = subprocess.run(["espeak-ng", "--version"], capture_output=True, text=True, check=True).stdout
    (FOLDER / "audio").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(re.split("Data at: ", version)[1].strip(), Path(scratch) / "espeak-ng-data")
        for number, part in enumerate(PARTS):
            make_part(part, Path(scratch), np.random.default_rng(number))
        make_sentences(Path(scratch), np.random.default_rng(len(PARTS)))


if __name__ == "__main__":
    main()
