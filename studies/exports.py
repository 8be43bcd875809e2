"""What exporting changes: transcripts, WER, size and CPU time. docs/results.md discusses the results.

    python studies/exports.py CORPUS MODEL... --out runs/exports

Each model transcribes the corpus's test split as `fedvox eval` does, and so does its int8 export. Its
float32 export should write the very same transcripts, so that is checked on the first 30 utterances alone.
The same command again resumes. With OMP_NUM_THREADS=1 the CPU seconds are those of one thread.
"""

import argparse
import csv
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import fedvox
from fedvox.evaluation.normalisers import choose_normaliser
from fedvox.evaluation.scoring import Score, count_errors
from fedvox.manifest.index import Manifest
from fedvox.models.folder import find_model
from fedvox.models.recognition import recognise_rows
from fedvox.speech.cache import FeatureCache

CHECKED_IN_FLOAT32 = 30


def measure(name: str | Path, manifest: Manifest, rows: int, result: Path) -> dict[str, Any]:
    """Transcribe and score the manifest's first rows, unless `result` holds that already."""
    if not result.exists():
        folder = find_model(name)
        language = folder.language(None, manifest.languages)
        model = folder.load(folder.settings(language).model_copy(update={"language": language}))
        start = time.process_time()
        found = recognise_rows(model, manifest, np.arange(rows), FeatureCache(0, model.extractor))
        texts = [text for _, text in sorted(found)]
        seconds = time.process_time() - start
        normaliser = choose_normaliser(None, model.orthography, manifest)
        counts = [
            count_errors(normaliser.reference(manifest[row]), normaliser.transcript(text, manifest[row]))
            for row, text in enumerate(texts)
        ]
        measured = {
            "format": next(iter(folder.family.runtimes)),
            "parameters": sum(each.numel() for each in model.parameters()),
            "wer": Score.of(np.array(counts)).wer,
            "cpu_seconds": seconds,
            "transcripts": texts,
        }
        result.write_text(json.dumps(measured))
    return json.loads(result.read_text())


def compare(name: str, manifest: Manifest, out: Path) -> list[dict[str, Any]]:
    """A row for the model, whose size is that of its float32 weights, and for each export's whole folder."""
    out.mkdir(exist_ok=True)
    source = measure(name, manifest, len(manifest), out / "pytorch.json")
    variants = {"pytorch": (source, 4 * source["parameters"])}
    for weights, rows in (("float32", min(CHECKED_IN_FLOAT32, len(manifest))), ("int8", len(manifest))):
        folder = out / weights
        if not folder.exists():
            language = manifest.language
            fedvox.export(
                name, out=folder, format=source["format"], int8=weights == "int8", language=language
            )
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        found = measure(folder, manifest, rows, out / f"{weights}.json")
        variants[f"{source['format']} {weights}"] = found, size
    return [
        {
            "model": out.name,
            "variant": variant,
            "utterances": len(found["transcripts"]),
            "same_transcripts": sum(map(str.__eq__, found["transcripts"], source["transcripts"])),
            "wer": round(found["wer"], 2),
            "megabytes": round(size / 1e6, 2),
            "cpu_seconds": round(found["cpu_seconds"], 1),
        }
        for variant, (found, size) in variants.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="A corpus in English that the models have not heard.")
    parser.add_argument("models", nargs="+", help="Run folders or Hugging Face names.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data = arguments.out / "data"
    if not data.exists():
        fedvox.prepare(arguments.corpus, data, language="en")
    manifest = Manifest(data / "test.jsonl")
    rows = []
    for name in arguments.models:
        rows += compare(name, manifest, arguments.out / Path(name).name)
        print(*map(json.dumps, rows[-3:]), sep="\n", flush=True)
    with (arguments.out / "exports.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


if __name__ == "__main__":
    main()
