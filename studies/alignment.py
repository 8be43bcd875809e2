"""How many words `prepare --align` puts in the right segment.

    python studies/alignment.py MANIFEST MODEL --out runs/alignment [--first 0 --speakers 12]

Each speaker's clips are joined into one recording, with their text as one paragraph. A clip belongs to the
segment that holds its middle, and a word is right if it is in the text of its clip's segment, in its place.
The flawed transcript lacks a tenth of the sentences, and has as many that nobody says in that recording.
The same command again decodes nothing anew.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import LCSseq

import fedvox
from fedvox.audio.reading import SAMPLE_RATE
from fedvox.manifest.index import Manifest, Utterance

Clip = tuple[float, Utterance, bool]  # its middle in the recording, and whether the transcript has it


def write_recordings(
    manifest: Manifest, speakers: list[str], folder: Path, flawed: bool = False
) -> dict[str, list[Clip]]:
    """A folder for each speaker, with one recording and its transcript."""
    recordings = {}
    for speaker in speakers:
        clips = [manifest[row] for row in manifest.rows(speaker).tolist()]
        samples, generator = [clip.samples() for clip in clips], random.Random(speaker)
        flaws = round(len(clips) / 10) * flawed
        missing = generator.sample(range(len(clips)), flaws)
        sentences = [clip.written or clip.text for number, clip in enumerate(clips) if number not in missing]
        for _ in range(flaws):
            while (other := generator.choice(manifest)).text in {clip.text for clip in clips}:
                pass
            sentences.insert(generator.randint(0, len(sentences)), other.written or other.text)
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / speaker / "all.flac", np.concatenate(samples), SAMPLE_RATE)
        (folder / speaker / "all.txt").write_text(" ".join(sentences), encoding="utf-8")
        seconds = np.array([len(part) / SAMPLE_RATE for part in samples])
        middles = (seconds.cumsum() - seconds / 2).tolist()
        recordings[speaker] = [
            (middles[number], clip, number not in missing) for number, clip in enumerate(clips)
        ]
    return recordings


def count_words(recordings: dict[str, list[Clip]], aligned: Manifest) -> Counter[str]:
    counts: Counter[str] = Counter()
    for clips in recordings.values():
        counts["spoken"] += sum(len(clip.text.split()) for _, clip, typed in clips if typed)
    for segment in aligned:
        inside = [
            clip for clip in recordings[segment.speaker] if 0 <= clip[0] - segment.offset < segment.duration
        ]
        said = [word for _, clip, typed in inside if typed for word in clip.text.split()]
        counts["kept"] += len(segment.text.split())
        counts["right"] += LCSseq.similarity(said, segment.text.split())
        counts["untyped_clips_kept"] += sum(not typed for *_, typed in inside)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--first", type=int, default=0, help="the first speaker to use, counted from 0")
    parser.add_argument("--speakers", type=int, help="how many; by default all from there on")
    arguments = parser.parse_args()
    manifest = Manifest(arguments.manifest)
    speakers = manifest.speakers[arguments.first :][: arguments.speakers]
    for name in ("exact", "flawed"):
        recordings = write_recordings(manifest, speakers, arguments.out / name, name == "flawed")
        result = fedvox.prepare(
            arguments.out / name,
            arguments.out / "manifests",
            language=manifest.language or "en",
            align=arguments.model,
            overwrite=True,
        )
        counts = count_words(recordings, Manifest(result.splits[name].path))
        row = {
            "transcript": name,
            "speakers": len(speakers),
            "spoken_words": counts["spoken"],
            "right_percent": round(100 * counts["right"] / counts["spoken"], 1),
            "kept_wrong_percent": round(100 - 100 * counts["right"] / counts["kept"], 1),
            "untyped_clips_kept": counts["untyped_clips_kept"],
            "audio_kept_percent": round(100 * result.aligned["audio_kept"], 1),
        }
        print(json.dumps(row))


if __name__ == "__main__":
    main()
