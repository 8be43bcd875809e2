"""What a language model and a list of terms do to WER and to time. docs/results.md discusses the results.

    python studies/decoding.py SPEECHOCEAN762 COMMON_VOICE --text TEXT... --out runs/decoding

Each setting is tried on dev, and the defaults alone on test. The models' outputs and the finished rows are
kept, so the same command again resumes. Times are CPU seconds: set OMP_NUM_THREADS=1.

The list of terms has every word of the references that is not among the text's commonest, and as many other
rare words of the text, which nobody says, as `DISTRACTORS`.
"""

import argparse
import csv
import json
import time
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch
from kept_outputs import kept_output
from public_corpus import prepare_adults, prepare_public

import fedvox
from fedvox.decoding.settings import Guidance
from fedvox.decoding.sources import read_sentences
from fedvox.evaluation.scoring import Score, count_errors
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.ctc import CtcTranscriber, path_text
from fedvox.models.core.model import SpeechModel
from fedvox.models.folder import find_model

MODELS = {"wav2vec2": "facebook/wav2vec2-base-960h", "whisper": "openai/whisper-tiny"}
CORPORA = ("speechocean", "common-voice")
WHISPER_CLIPS = {"dev": 60, "test": 300}
COMMON_WORDS, DISTRACTORS, SHORTEST_TERM = 5000, 1000, 4
# A row's name is its part, its model, its search, and any settings that are not the defaults.
ROWS = [
    *(f"dev wav2vec2 {search}" for search in ("greedy", "lm", "boost", "lm+boost")),
    *(
        f"dev wav2vec2 lm lm_weight={weight} word_bonus={bonus} unknown_penalty={penalty}"
        for weight, bonus, penalty in product((0.7, 1, 1.4), (-2, 0, 2), (6, 10, 14))
    ),
    *(f"dev wav2vec2 boost boost_weight={weight}" for weight in (0.4, 1, 1.5)),
    *(f"dev whisper boost boost_weight={weight}" for weight in (2.5, 6)),
    *(f"dev whisper {search}" for search in ("greedy", "boost")),
    *(f"test wav2vec2 {search}" for search in ("greedy", "lm", "boost", "lm+boost")),
    *(f"test whisper {search}" for search in ("greedy", "boost")),
]


@dataclass(frozen=True)
class Clip:
    corpus: str
    name: str
    utterance: Utterance


def sample(out: Path, part: str, most: int | None) -> list[Clip]:
    """The first clips of both corpora in a seeded shuffle, so a larger sample holds every smaller one."""
    manifests = {corpus: Manifest(out / corpus / f"{part}.jsonl") for corpus in CORPORA}
    rows = [(corpus, row) for corpus, manifest in manifests.items() for row in range(len(manifest))]
    chosen = [rows[place] for place in np.random.default_rng(0).permutation(len(rows))[:most]]
    return [Clip(corpus, f"{part}-{row}", manifests[corpus][row]) for corpus, row in chosen]


def choose_terms(clips: list[Clip], by_frequency: list[str]) -> set[str]:
    spoken = {word for clip in clips for word in clip.utterance.text.split()}
    common = set(by_frequency[:COMMON_WORDS])

    def is_rare(word: str) -> bool:
        return word not in common and word.isalpha() and len(word) >= SHORTEST_TERM

    others = [word for word in by_frequency if is_rare(word) and word not in spoken]
    return {*filter(is_rare, spoken), *np.random.default_rng(0).permutation(others)[:DISTRACTORS].tolist()}


@cache
def recogniser(name: str) -> tuple[SpeechModel, Any]:
    """The model, and its greedy search."""
    model = find_model(MODELS[name]).recogniser("en", "float32", as_trained=True).eval()
    return model, model.transcriber.search


@torch.no_grad()
def transcript(model: SpeechModel, output: np.ndarray, seconds: float) -> str:
    transcriber = model.transcriber
    if isinstance(transcriber, CtcTranscriber):
        return path_text(transcriber.search(torch.from_numpy(output)), transcriber.symbols, "en")
    return model.orthography.plain_text(transcriber.decode(model, [output], [seconds], "en")[0].text, "en")


def scores(pairs: list[tuple[str, str]], terms: set[str], known: set[str]) -> dict[str, float]:
    """Of references and transcripts. The WER of the other words counts every insertion, of terms too."""
    counts: Counter[str] = Counter()
    for reference, written in pairs:
        said, wrote, right = reference.split(), written.split(), []
        for chunk in jiwer.process_words(reference, written).alignments[0]:
            right += said[chunk.ref_start_idx : chunk.ref_end_idx] * (chunk.type == "equal")
            counts["inserted"] += (chunk.hyp_end_idx - chunk.hyp_start_idx) * (chunk.type == "insert")
        for name, words in {"said": said, "right": right, "wrote": wrote}.items():
            counts.update(f"{name} {'terms' if word in terms else 'others'}" for word in words)
            counts[f"{name} new"] += sum(word.isalpha() and word not in known for word in words)
    score = Score.of(np.array([count_errors(*pair) for pair in pairs]))
    other_errors = counts["said others"] - counts["right others"] + counts["inserted"]
    return {
        "clips": len(pairs),
        "words": score.words,
        "wer": score.wer,
        "terms_said": counts["said terms"],
        "recall": 100 * counts["right terms"] / max(1, counts["said terms"]),
        "false_terms": counts["wrote terms"] - counts["right terms"],
        "other_wer": 100 * other_errors / max(1, counts["said others"]),
        "new_words_said": counts["said new"],  # those that the text lacks
        "new_words_right": counts["right new"],
    }


def measure(row: str, out: Path, clips: list[Clip], by_frequency: list[str]) -> list[dict[str, Any]]:
    """A line for each corpus, and one for both. Each line's time includes reading the guides' files."""
    _part, name, search, *changes = row.split()
    (model, greedy), terms = recogniser(name), choose_terms(clips, by_frequency)
    (out / "terms.txt").write_text("\n".join(sorted(terms)))
    files = {"lm": out / "lm.arpa", "boost": out / "terms.txt"}
    settings = {key: json.loads(value) for key, value in (change.split("=") for change in changes)}
    started, model.transcriber.search = time.process_time(), greedy
    if search != "greedy":
        model.transcriber.guide(Guidance(**{key: files[key] for key in search.split("+")}, **settings), "en")
    loading, found = time.process_time() - started, []
    for clip in clips:
        output, computing = kept_output(model, clip.utterance, out / clip.corpus / name / f"{clip.name}.npz")
        started = time.process_time()
        written = transcript(model, output, clip.utterance.duration)
        found.append((clip.corpus, (clip.utterance.text, written), computing + time.process_time() - started))
    lines = []
    for corpus in (*CORPORA, "both"):
        if mine := [each for each in found if corpus in (each[0], "both")]:
            line = scores([each[1] for each in mine], terms, set(by_frequency))
            line["seconds"] = loading + sum(each[2] for each in mine)
            lines.append({"name": row, "corpus": corpus} | {key: round(n, 2) for key, n in line.items()})
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speechocean", type=Path)
    parser.add_argument("common_voice", type=Path)
    parser.add_argument("--text", type=Path, nargs="+", required=True, help="Public text, a sentence a line.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", default=["*"], help="The rows to measure, by name.")
    for part in ("dev", "test"):
        parser.add_argument(f"--{part}-clips", type=int, help=f"Use a sample of {part}, of this size.")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    if not (out / "speechocean/train.jsonl").exists():
        prepare_public(arguments.common_voice, out / "common-voice")
        prepare_adults(arguments.speechocean, out / "speechocean")
    if not (out / "lm.arpa").exists():
        fedvox.lm(arguments.text, out=out / "lm.arpa", language="en")
    if not (out / "words.txt").exists():
        counts = Counter(word for sentence in read_sentences(arguments.text, "en") for word in sentence)
        (out / "words.txt").write_text("\n".join(word for word, _ in counts.most_common()))
    by_frequency, lines = (out / "words.txt").read_text().split(), []
    for row in ROWS:
        part, name, *_ = row.split()
        clips = sample(out, part, getattr(arguments, f"{part}_clips"))
        clips = clips[: WHISPER_CLIPS[part]] if name == "whisper" else clips
        result = out / f"{row} {len(clips)}.json".replace(" ", "_")
        if not result.exists() and any(fnmatchcase(row, pattern) for pattern in arguments.rows):
            result.write_text(json.dumps(measure(row, out, clips, by_frequency)))
            print(result.read_text(), flush=True)
        lines += json.loads(result.read_text()) if result.exists() else []
    if lines:
        with (out / "decoding.csv").open("w", newline="") as file:
            table = csv.DictWriter(file, list(lines[0]), lineterminator="\n")
            table.writeheader()
            table.writerows(lines)


if __name__ == "__main__":
    main()
