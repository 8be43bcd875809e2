"""whisper-private and parakeet-private on synthetic speech, from random weights of the seeds' real sizes.

It needs no download and no corpus. Run it from the repository's root, with that on PYTHONPATH.

`matmul_share` is a round's counted arithmetic over its time and the device's best bfloat16 rate. Round 1
fills the cache, round 2 is counted, and the rest are timed. The tokenizers are toys that write about one
token a letter, so the transcripts have more tokens than real ones. On a CPU some kernels are not counted.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import output
import torch
import transformers
from matmul import matmul_gflops
from torch.utils.flop_counter import FlopCounterMode

import fedvox
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import SENTENCES, manifest_path
from fedvox.manifest.writing import write_manifest
from fedvox.models.core.hardware import choose_device
from fedvox.training.loop import Progress
from tests.pretrained import tiny_parakeet, tiny_whisper


def whisper_tiny_sized(folder: Path) -> Path:
    config = transformers.AutoConfig.from_pretrained(tiny_whisper(folder, real_limits=True))
    sizes = {"layers": 4, "attention_heads": 6, "ffn_dim": 1536}
    config.update({f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()})
    config.update({"d_model": 384, "vocab_size": 51865})
    network = transformers.WhisperForConditionalGeneration(config)
    network.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    network.save_pretrained(folder)
    return folder


def parakeet_sized(folder: Path) -> Path:
    tokenizer, blank = transformers.AutoTokenizer.from_pretrained(tiny_parakeet(folder)), 8192
    tokenizer.add_tokens([f"<unused {number}>" for number in range(len(tokenizer), blank)])
    tokenizer.save_pretrained(folder)
    encoder = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "scale_input": False}
    encoder |= {"num_attention_heads": 8, "attention_bias": False, "convolution_bias": False}
    config = transformers.ParakeetTDTConfig(
        vocab_size=blank + 1, blank_token_id=blank, decoder_hidden_size=640, encoder_config=encoder
    )
    network = transformers.ParakeetForTDT(config)
    network.joint.head.bias.data[blank] = 5  # Otherwise it would write ten tokens at every frame.
    network.save_pretrained(folder)
    return folder


SEEDS: dict[str, Callable[[Path], Path]] = {
    "whisper-private": whisper_tiny_sized,
    "parakeet-private": parakeet_sized,
}


def write_users(path: Path, speakers: int, clips: int) -> Path:
    """Each takes the synthetic sentences at random, cut a little shorter so that no two share a clip."""
    sentences, rng = Manifest(manifest_path(SENTENCES)), np.random.default_rng(0)
    rows = (
        replace(clip := sentences[row], speaker=f"user-{user}", duration=clip.duration - 0.002 * (user + 1))
        for user in range(speakers)
        for row in rng.permutation(len(sentences))[:clips].tolist()
    )
    write_manifest(path, rows, corpus=sentences.corpus, language=sentences.language)
    return path


def measure(recipe: str, settings: dict[str, Any], out: Path, best_gflops: float) -> dict[str, Any]:
    counter, ends, started = FlopCounterMode(display=False), {}, time.perf_counter()
    with ExitStack() as counting:

        def after_round(progress: Progress) -> None:
            ends[progress.round] = time.perf_counter()
            if progress.round == 1:
                counting.enter_context(counter)
            else:
                counting.close()

        run = fedvox.train(recipe, settings, out=out, progress=after_round)
    seconds = median(later - earlier for earlier, later in pairwise(list(ends.values())[2:]))
    gflops = counter.get_total_flops() / seconds / 1e9
    return {
        "trained_parameters": run.privacy["parameters"],
        "seconds_to_round_1_ended": ends[1] - started,
        "seconds_a_round": seconds,
        "gflops": gflops,
        "matmul_share": gflops / best_gflops,
    }


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--recipe", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--speakers", type=output.positive, default=58)
    parser.add_argument("--clips", type=output.positive, default=28, help="of each speaker")
    parser.add_argument("--timed-rounds", type=output.positive, default=2)
    arguments = parser.parse_args()
    rates = matmul_gflops(choose_device("auto"))
    results: dict[str, Any] = {"matmul_gflops": rates}
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ |= {"FEDVOX_CACHE": str(folder / "cache"), "FEDVOX_HOME": str(folder / "home")}
        users = write_users(folder / "users.jsonl", arguments.speakers, arguments.clips)
        for recipe in arguments.recipe:
            output.say(recipe)
            torch.manual_seed(0)
            settings = {"init": SEEDS[recipe](folder / f"{recipe}-seed"), "data.train": users, "workers": 1}
            settings |= {"rounds": 2 + arguments.timed_rounds, "privacy.population": arguments.speakers}
            results[recipe] = measure(recipe, settings, folder / recipe, max(rates.values()))
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
