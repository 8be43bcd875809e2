"""Choosing which parameters of a model are trained. The others are never copied, clipped, noised or sent."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from fedvox.errors import FedvoxError
from fedvox.models.core.model import SpeechModel
from fedvox.plugins import require

_OF_BLOCKS = re.compile(r"(top|biases|norms|encoder|lora)(?::(\d{1,9}%?))?")


def choose_trainable(model: SpeechModel) -> None:
    """Freeze all but what `model.train` names. LoRA's adapters start from PyTorch's default generator."""
    settings = model.settings
    if "all" in settings.train:
        return
    chosen: set[nn.Parameter] = set()
    adapted: list[nn.Module] = []
    for choice in settings.train:
        if not (match := _OF_BLOCKS.fullmatch(choice)):
            found = list(_head(model).parameters()) if choice == "head" else _named(model, choice)
        elif match[1] == "lora":
            adapted += _top_blocks(model.block_stack(), choice, match[2])
            continue
        else:
            stack = model.encoder_stack() if match[1] == "encoder" else model.block_stack()
            found = _of_blocks(model, match[1], _top_blocks(stack, choice, match[2]))
        if not found:
            names = ", ".join(name for name, _ in list(model.named_parameters())[-6:])
            raise FedvoxError(
                f"model.train: {choice!r} matches no parameter. Choose all, head, top:N, biases, norms, "
                f"encoder or lora, or a pattern with * for any text. The names end {names}."
            )
        chosen.update(each for each in found if each.requires_grad)
    if adapted:
        chosen.update(_add_lora(model, adapted))
    for parameter in model.parameters():
        parameter.requires_grad_(parameter in chosen)
    if settings.layer_drop and chosen <= set(model.block_stack().parameters()):
        raise FedvoxError(
            "model.layer_drop could skip every block that model.train names, and leave nothing to train. "
            "Set model.layer_drop=0, or add head to model.train."
        )


@contextmanager
def lora_merged(model: SpeechModel) -> Iterator[None]:
    """While this lasts each adapter is added into its layer, so that the model has the seed's own shape."""
    adapted: dict[str, Any] = {name: each for name, each in model.named_modules() if hasattr(each, "lora_A")}
    unmerged = {name: module.weight.data for name, module in adapted.items()}
    try:
        for name, module in adapted.items():
            module.weight.data = unmerged[name] + module.get_delta_weight("default").detach()
            model.set_submodule(name, module.base_layer)
        yield
    finally:
        for name, module in adapted.items():
            module.weight.data = unmerged[name]
            model.set_submodule(name, module)


def _named(model: SpeechModel, pattern: str) -> list[nn.Parameter]:
    return [each for name, each in model.named_parameters() if fnmatchcase(name, pattern)]


def _of_blocks(model: SpeechModel, kind: str, blocks: nn.ModuleList) -> list[nn.Parameter]:
    if kind == "encoder":
        return _of_blocks(model, "biases", blocks) + _of_blocks(model, "norms", blocks)
    if kind == "biases":
        return [each for name, each in blocks.named_parameters() if name.endswith("bias")]
    if kind == "norms":
        norms = [module for module in blocks.modules() if "Norm" in type(module).__name__]
        return [each for module in norms for each in module.parameters(recurse=False)]
    return [*blocks.parameters(), *_head(model).parameters()]


def _top_blocks(blocks: nn.ModuleList, choice: str, amount: str | None) -> nn.ModuleList:
    """`amount` is a number of blocks, or a percentage of them, which is rounded up."""
    amount = amount or "100%"
    count = -(-len(blocks) * int(amount[:-1]) // 100) if amount.endswith("%") else int(amount)
    if not 1 <= count <= len(blocks):
        raise FedvoxError(
            f"model.train: {choice!r} does not fit a model with a list of {len(blocks)} blocks. "
            "Name from 1 to that many, or use a pattern of parameter names."
        )
    return blocks[len(blocks) - count :]


def _head(model: SpeechModel) -> nn.Module:
    """The last layer with an output for each symbol."""
    heads = [
        module
        for module in model.modules()
        if isinstance(module, nn.Linear | nn.Conv1d) and len(module.weight) == model.outputs
    ]
    return heads[-1] if heads else nn.Identity()


def _add_lora(model: SpeechModel, blocks: list[nn.Module]) -> list[nn.Parameter]:
    """Adapters (Hu et al., arXiv 2106.09685) with a scale of 1 on the blocks' linear layers."""
    peft = require("peft", "hf", "LoRA")
    inside = {module for block in blocks for module in block.modules()}
    for module in list(inside):
        # These read their layers' weights without calling them, so an adapter would have no effect.
        if type(module).__name__ in ("WavLMAttention", "MultiheadAttention"):
            inside -= set(module.modules())
    names = [name for name, each in model.named_modules() if each in inside and isinstance(each, nn.Linear)]
    rank = model.settings.lora_rank
    peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=names), model)
    return [each for name, each in model.named_parameters() if ".lora_" in name]
