"""Private training on read sentences, with the built-in recipes. docs/results.md discusses the results.

    python studies/sentences.py SPEECH --out runs/sentences [PATTERN...]

SPEECH holds speechocean762 (its adults), speechocean762-children, common-voice-en and LibriSpeech. Each model
is scored on test once, with the english normaliser. Repeated runs differ in their secret noise alone, so they
share one baseline. The same command again resumes.
"""

import argparse
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from alignment import write_recordings
from public_corpus import prepare_adults, prepare_public, shuffled_speakers, write_part
from result_table import fill_table

import fedvox
from fedvox.manifest.index import Manifest

TINY, SMALL = "openai/whisper-tiny", "openai/whisper-small"
PARAKEET, WAV2VEC2 = "nvidia/parakeet-tdt-0.6b-v3", "facebook/wav2vec2-base-960h"
PUBLIC_SPEAKERS = "adults/dev.jsonl"


@dataclass(frozen=True)
class Training:
    recipe: str
    users: str  # a corpus, and then a part of it unless that is `train`
    public: bool = True  # whether the run has data.public
    changes: dict[str, Any] = field(default_factory=dict)
    aligner: str | None = None  # which cuts each user's clips apart again, after they were joined


def _repeated(name: str, training: Training, runs: int = 3) -> dict[str, Training]:
    return {f"{name}-{number}": training for number in range(runs)}


def _at(epsilon: float) -> dict[str, Any]:
    return {"privacy.epsilon": epsilon}


RUNS = {
    **_repeated("tiny-children-public", Training("whisper-private", "children")),
    **_repeated("tiny-adults-public", Training("whisper-private", "adults")),
    **_repeated("tiny-adults-8", Training("whisper-private", "adults", public=False)),
    **_repeated("tiny-adults-2", Training("whisper-private", "adults", public=False, changes=_at(2))),
    "tiny-adults-public-1-0": Training("whisper-private", "adults", changes=_at(1)),
    "tiny-ten-public-0": Training("whisper-private", "adults/ten"),
    "tiny-both-public-0": Training("whisper-private", "children/with-adults"),
    "tiny-aligned-0": Training("whisper-private", "adults", public=False, aligner=TINY),
    "tiny-common-voice-0": Training("whisper-private", "common-voice", public=False),
    "tiny-untranscribed-0": Training("whisper-untranscribed", "adults/audio", public=False),
    "tiny-self-taught-0": Training("whisper-self-taught", "adults/audio", public=False),
    "small-children-public-0": Training("whisper-private", "children", changes={"init": SMALL}),
    "wav2vec2-adults-0": Training("sentences-private", "adults", public=False),
    "parakeet-children-public-0": Training("parakeet-private", "children"),
    "parakeet-children-public-2-0": Training("parakeet-private", "children", changes=_at(2)),
    "parakeet-adults-public-0": Training("parakeet-private", "adults"),
}
# By name, a further model to score, and the corpus to score it on. A model of a run is named by its folder.
SCORES = {
    **{
        f"{name}-{corpus}-seed": (seed, corpus)
        for name, seed, corpora in (
            ("tiny", TINY, ("adults", "children", "common-voice", "librispeech")),
            ("small", SMALL, ("adults", "children")),
            ("wav2vec2", WAV2VEC2, ("adults",)),
            ("parakeet", PARAKEET, ("adults", "children", "librispeech")),
        )
        for corpus in corpora
    },
    **{
        f"{name}-{corpus}-baseline": (f"{name}-{corpus}-public-0/baseline", corpus)
        for name, corpora in (
            ("tiny", ("adults", "children")),
            ("small", ("children",)),
            ("parakeet", ("adults", "children")),
        )
        for corpus in corpora
    },
    "tiny-both-on-adults": ("tiny-both-public-0", "adults"),
    "tiny-adults-on-librispeech": ("tiny-adults-8-0", "librispeech"),
    "tiny-adults-public-on-librispeech": ("tiny-adults-public-0", "librispeech"),
    "tiny-adults-baseline-on-librispeech": ("tiny-adults-public-0/baseline", "librispeech"),
    "parakeet-children-on-librispeech": ("parakeet-children-public-0", "librispeech"),
}


def prepare(speech: Path, out: Path) -> None:
    """Write each corpus's manifests in a folder of its own. LibriSpeech's come last."""
    prepare_adults(speech / "speechocean762", out / "adults")
    prepare_public(speech / "speechocean762-children", out / "children", language="en")
    prepare_public(speech / "common-voice-en", out / "common-voice")
    adults, children = (Manifest(out / corpus / "train.jsonl") for corpus in ("adults", "children"))
    ten = shuffled_speakers(adults)[:10]
    write_part(out / "adults/ten.jsonl", adults, (clip for clip in adults if clip.speaker in ten))
    blank = (replace(clip, text="", written=None, untranscribed=True) for clip in adults)
    write_part(out / "adults/audio.jsonl", adults, blank)
    write_part(out / "children/with-adults.jsonl", children, [*children, *adults])
    (part,) = prepare_public(speech / "LibriSpeech", out / "librispeech", language="en").splits.values()
    shutil.move(part.path, out / "librispeech/test.jsonl")


def realigned(users: Path, aligner: str, out: Path) -> Path:
    """Join each user's clips into one recording, with their text as one paragraph, and align the two."""
    if not (manifest := out / "joined.jsonl").exists():
        clips = Manifest(users)
        write_recordings(clips, clips.speakers, out / "joined")
        print(fedvox.prepare(out / "joined", out, language=clips.language, align=aligner).aligned)
    fedvox.budget.set(manifest, public=True)
    return manifest


def train(name: str, out: Path) -> dict[str, Any]:
    training = RUNS[name]
    users = out / (f"{training.users}.jsonl" if "/" in training.users else f"{training.users}/train.jsonl")
    if training.aligner:
        users = realigned(users, training.aligner, out / "aligned" / name)
    speakers = len(Manifest(users).speakers)  # These corpora publish it.
    data = {"data.train": users, "data.public": out / PUBLIC_SPEAKERS if training.public else None}
    changes = data | {"privacy.population": speakers} | training.changes
    run = fedvox.train(training.recipe, changes, out=out / name)
    return {"speakers": speakers, "parameters": run.privacy["parameters"], "epsilon": run.epsilon}


def measure(name: str, out: Path) -> dict[str, Any]:
    row = dict.fromkeys(["speakers", "parameters", "epsilon"])
    if name in RUNS:
        row, model, corpus = train(name, out), name, RUNS[name].users.partition("/")[0]
    else:
        model, corpus = SCORES[name]
    trained = model.partition("/")[0] in RUNS
    test = fedvox.evaluate(
        out / model if trained else model,
        out / corpus / "test.jsonl",
        out=out / "utterances" / f"{name}.jsonl",
        cache=trained,
        normaliser="english",
        precision="auto",
    )
    row |= {"test_wer": test.wer, "capped_test_wer": test.capped_wer}
    return {"name": name} | {key: value and round(value, 4) for key, value in row.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The rows to measure, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "librispeech/test.jsonl").exists():
        prepare(arguments.speech, out)
    fill_table(out / "sentences.csv", [*RUNS, *SCORES], arguments.patterns, lambda name: measure(name, out))


if __name__ == "__main__":
    main()
