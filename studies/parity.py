"""Whether fedvox writes the transcripts of transformers in float32, with a real Whisper or Parakeet.

    python studies/parity.py MODEL MANIFEST

It compares the search alone. `eval` also leaves out clips without speech, and decodes skipped speech again.
"""

import argparse
import json

import torch
import transformers

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.manifest.index import Manifest
from fedvox.models.folder import find_model


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("manifest")
    arguments = parser.parse_args()
    manifest, folder = Manifest(arguments.manifest), find_model(arguments.model)
    ours = folder.recogniser(folder.language(None, manifest.languages), "float32").eval()
    processor = transformers.AutoProcessor.from_pretrained(arguments.model)
    theirs = type(ours.parts[0]).from_pretrained(arguments.model)
    multilingual = getattr(theirs.generation_config, "is_multilingual", False)
    options = {"language": ours.settings.language} if multilingual else {}
    different = []
    for clip in manifest:
        samples = clip.samples()
        features = ours.extractor.extract_uncached(samples)
        (hypothesis,) = ours.transcriber.decode(ours, [features], [clip.duration], manifest.language)
        generated = theirs.generate(
            **processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt"), **options
        )
        (text,) = processor.batch_decode(getattr(generated, "sequences", generated), skip_special_tokens=True)
        if hypothesis.text.strip() != text.strip():
            different.append({"audio": clip.audio, "fedvox": hypothesis.text, "transformers": text})
    print(json.dumps({"clips": len(manifest), "different": different}))


if __name__ == "__main__":
    main()
