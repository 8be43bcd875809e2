"""Running programs that were written for real corpora and models at a toy size."""

import soundfile

from fedvox.audio.reading import read_audio
from fedvox.labelling.rules import Label
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.recipe import loading
from tests.pretrained import tiny_model, tiny_teacher, tiny_whisper

SMALL = {"rounds": 1, "cohort": 2, "workers": 1, "privacy.accountant": "rdp", "client.batch_seconds": 3}
SMALL |= {"data.min_confidence": 0}


def shrink_recipes(monkeypatch):
    """Every recipe is read and checked as it stands, and then trains one round of two users."""
    build = loading.build

    def small(values, source):
        build(values, source)
        no_dev = {"data.dev": None} if str(values.get("data.dev")).startswith("synthetic:") else {}
        return build({**values, **SMALL, **no_dev}, source)

    monkeypatch.setattr(loading, "build", small)
    # A random Whisper only loops, so as its own teacher it would keep no label.
    monkeypatch.setattr("fedvox.labelling.self_training.judged", lambda *_: Label("Yes.", 1))


def stand_in_models(folder):
    """Tiny random models, which a name such as openai/whisper-tiny means while `folder` is current."""
    tiny_whisper(folder / "openai/whisper-tiny")
    tiny_teacher(folder / "openai/whisper-small")  # All of a random Whisper's labels would be dropped.
    tiny_model(folder / "facebook/wav2vec2-base-960h", blocks=7)


def write_corpus(folder, first=0, **speakers):
    """A table for each split, with one synthetic clip of each of so many speakers."""
    manifest, folder = Manifest(manifest_path("synthetic:users")), folder.absolute()
    clips = (manifest[int(manifest.rows(speaker)[0])] for speaker in manifest.speakers[first:])
    folder.mkdir(parents=True)
    for split, count in speakers.items():
        lines = ["path,text,speaker"]
        for _, clip in zip(range(count), clips, strict=False):
            soundfile.write(
                folder / f"{clip.speaker}.wav", read_audio(clip.audio, clip.offset, clip.duration), 16000
            )
            lines.append(f"{clip.speaker}.wav,{clip.text},{clip.speaker}")
        (folder / f"{split}.csv").write_text("\n".join(lines))
    return folder
