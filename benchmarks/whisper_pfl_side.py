"""The program of one pfl process that adapts Whisper with transformers' processor and model.

It takes the path of a job that whisper_race.py wrote, trains it in each of its ways, and prints the seconds
of each round.
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel
from pfl_parts import PrivateRounds
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from fedvox.allocator import keep_freed_memory

SAMPLE_RATE = 16_000
PROMPT = 4  # tokens before the transcript


class PflModule(nn.Module):
    """The module that pfl asks for. A user's data is the numbers of its windows."""

    def __init__(self, job: dict[str, Any], way: dict[str, Any], cache: Path) -> None:
        super().__init__()
        self._windows = [window for user in job["users"] for window in user]
        self._exponent, self._cache, self._dtype = job["exponent"], cache, getattr(torch, way["precision"])
        self._processor = WhisperProcessor.from_pretrained(job["model"], language="en", task="transcribe")
        self.network = WhisperForConditionalGeneration.from_pretrained(
            job["model"], attn_implementation=way["attention"]
        ).train()
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(name in job["scales"])
            if parameter.requires_grad:  # The delta is then clipped and noised in the calibrated coordinates.
                parameter.register_hook(lambda gradient, scale=job["scales"][name]: scale * gradient)
            elif parameter.ndim > 1 and "positions" not in name and "embed_tokens" not in name:
                parameter.data = parameter.data.to(self._dtype)  # or autocast would round it at every use
        self.network.proj_out.weight = nn.Parameter(self.network.proj_out.weight.to(self._dtype), False)
        blocks = self.network.model.encoder.layers
        self._frozen = sum(not any(layer.requires_grad for layer in block.parameters()) for block in blocks)

    def loss(self, numbers: Tensor) -> Tensor:
        """The generalised cross-entropy, summed over the transcripts' tokens."""
        encoder, texts = self.network.model.encoder, [self._windows[at]["text"] for at in numbers.tolist()]
        hidden = torch.cat([self._frozen_output(number) for number in numbers.tolist()])
        for block in encoder.layers[self._frozen :]:
            hidden = block(hidden, None)
        tokens = self._processor.tokenizer(texts, padding=True, return_tensors="pt")
        decoded = self.network.model.decoder(
            tokens.input_ids[:, :-1], encoder_hidden_states=encoder.layer_norm(hidden), use_cache=False
        ).last_hidden_state
        scored = tokens.attention_mask[:, PROMPT:].bool()
        logits = self.network.proj_out(decoded[:, PROMPT - 1 :][scored])
        losses = functional.cross_entropy(logits, tokens.input_ids[:, PROMPT:][scored], reduction="none")
        return -(-self._exponent * losses).expm1().sum()

    def metrics(self, numbers: Tensor) -> dict[str, Any]:
        """pfl always evaluates in its first round. This spares it the work."""
        return {}

    @torch.no_grad()
    def _frozen_output(self, number: int) -> Tensor:
        path, encoder = self._cache / f"{number}.npy", self.network.model.encoder
        if not path.exists():
            recordings = (soundfile.read(clip, dtype="float32") for clip in self._windows[number]["audio"])
            audio = np.concatenate(
                [soxr.resample(samples, rate, SAMPLE_RATE) for samples, rate in recordings]
            )
            with torch.autocast("cpu", enabled=False):
                mel = self._processor.feature_extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel.input_features))))
            hidden = hidden.mT.contiguous() + encoder.embed_positions.weight
            for block in encoder.layers[: self._frozen]:
                hidden = block(hidden, None)
            np.save(path, hidden.half().numpy())
        return torch.from_numpy(np.load(path)).float()


def train(job: dict[str, Any], way: dict[str, Any], cache: Path) -> list[float]:
    rank, processes = int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))
    np.random.seed(0)  # pfl's processes draw the same noise only if they start from one seed.
    module = PflModule(job, way, cache)
    layers = {name: module.network.get_parameter(name) for name in job["scales"]}
    groups = [{"params": [layers[name]], "lr": job["rate"] * scale} for name, scale in job["scales"].items()]
    server = torch.optim.SGD(groups, momentum=job["momentum"], nesterov=True)
    model = PyTorchModel(module, torch.optim.SGD, server, amp_dtype=getattr(torch, way["precision"]))
    sizes = [len(user) for user in job["users"]]
    local = NNTrainHyperParams(
        local_batch_size=way["batch"],
        grad_accumulation_steps=max(sizes),  # One step takes all of a user's windows.
        local_num_epochs=1,
        local_learning_rate=1,
    )
    users = torch.arange(sum(sizes)).split(sizes)[rank::processes]
    rounds, average, seconds = PrivateRounds(model, local), {}, []
    for number in range(job["rounds"]):
        started = time.perf_counter()
        rounds.run([Dataset((user,)) for user in users], len(sizes), job["clip"], job["noise_multiplier"])
        share = max(1 - job["average"], 1 / (number + 1))
        average = {
            name: average.get(name, layer).lerp(layer, share).detach() for name, layer in layers.items()
        }
        seconds.append(time.perf_counter() - started)
    if "out" in job and not rank:
        save_file(average, job["out"])
    return seconds


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    warnings.filterwarnings("ignore", module="pfl")  # pfl warns about its own use of PyTorch.
    keep_freed_memory()  # as fedvox does
    path = Path(sys.argv[1])
    job = json.loads(path.read_text())
    print(json.dumps([train(job, way, path.parent) for way in job["ways"]]), file=replies, flush=True)


if __name__ == "__main__":
    main()
