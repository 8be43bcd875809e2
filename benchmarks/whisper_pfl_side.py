"""The program of one pfl process that adapts Whisper: transformers' processor, model and loss.

It takes the path of a job that whisper_race.py wrote, trains it in each of its ways, and prints their times.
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
from torch import Tensor, nn
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from fedvox.allocator import keep_freed_memory

SAMPLE_RATE = 16_000
SERVER_RATE = 0.002  # Speed does not depend on it, and at this rate the loss falls.


class PflModule(nn.Module):
    """The module that pfl asks for. A user's data is the numbers of its clips."""

    def __init__(self, job: dict[str, Any], attention: str, cache: Path | None) -> None:
        super().__init__()
        self._clips, self._cache = job["clips"], cache
        self._processor = WhisperProcessor.from_pretrained(job["model"], language="en", task="transcribe")
        self.network = WhisperForConditionalGeneration.from_pretrained(
            job["model"], attn_implementation=attention
        ).train()
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(name in job["trainable"])
            if parameter.ndim > 1 and not parameter.requires_grad and "positions" not in name:
                # Otherwise autocast would round each frozen matrix at every use.
                parameter.data = parameter.data.to(getattr(torch, job["precision"]))
        self.losses: list[float] = []

    def loss(self, numbers: Tensor) -> Tensor:
        rows = numbers.tolist()
        texts = [" " + self._clips[row]["text"].capitalize() + "." for row in rows]
        tokens = self._processor.tokenizer(texts, padding=True, return_tensors="pt")
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
        if self._cache:
            audio = {"encoder_outputs": (torch.cat([self._encoded(row, self._cache) for row in rows]),)}
        else:
            audio = {"input_features": self._features(rows)}
        loss = self.network(**audio, labels=labels, use_cache=False).loss
        self.losses.append(loss.item())
        return loss

    def metrics(self, numbers: Tensor) -> dict[str, Any]:
        """pfl always evaluates in its first round. This spares it the work."""
        return {}

    def _features(self, rows: list[int]) -> Tensor:
        recordings = (soundfile.read(self._clips[row]["audio"], dtype="float32") for row in rows)
        clips = [soxr.resample(samples, rate, SAMPLE_RATE) for samples, rate in recordings]
        with torch.autocast("cpu", enabled=False):
            extracted = self._processor.feature_extractor(
                clips, sampling_rate=SAMPLE_RATE, return_tensors="pt"
            )
        return extracted.input_features

    def _encoded(self, row: int, cache: Path) -> Tensor:
        path, dtype = cache / f"{row}.npy", self.network.proj_out.weight.dtype
        if path.exists():
            return torch.from_numpy(np.load(path)).to(dtype)
        with torch.no_grad():
            encoded = self.network.model.encoder(self._features([row])).last_hidden_state
        np.save(path, encoded.half().numpy())
        return encoded.to(dtype)


def train(job: dict[str, Any], attention: str, cache: Path | None) -> dict[str, Any]:
    rank, processes = int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))
    np.random.seed(0)  # pfl's processes draw the same noise only if they start from one seed.
    module = PflModule(job, attention, cache)
    server = torch.optim.Adam([layer for layer in module.parameters() if layer.requires_grad], SERVER_RATE)
    model = PyTorchModel(module, torch.optim.SGD, server, amp_dtype=getattr(torch, job["precision"]))
    local = NNTrainHyperParams(local_batch_size=None, local_num_epochs=1, local_learning_rate=1)
    rounds, losses, started = PrivateRounds(model, local), [], time.perf_counter()
    for batches in job["rounds"]:
        own_users = [Dataset((torch.tensor(batch),)) for batch in batches[rank::processes]]
        module.losses = []
        rounds.run(own_users, len(batches), job["clip"], job["noise_multiplier"])
        losses.append(float(np.mean(module.losses or [0])))
    return {"seconds": time.perf_counter() - started, "losses": losses}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    warnings.filterwarnings("ignore", module="pfl")  # pfl warns about its own use of PyTorch.
    keep_freed_memory()  # as fedvox does
    path = Path(sys.argv[1])
    job, reports = json.loads(path.read_text()), []
    for number, way in enumerate(job["ways"]):
        cache = path.with_name(f"cache-{number}")
        cache.mkdir(exist_ok=True)
        reports.append(train(job, way["attention"], cache if way["cached"] else None))
    print(json.dumps(reports), file=replies, flush=True)


if __name__ == "__main__":
    main()
