"""Choosing which parameters of a model are trained. The others are never copied, clipped, noised or sent."""

import re
from fnmatch import fnmatchcase

from torch import nn
from torch.autograd.graph import increment_version

from fedvox.errors import FedvoxError
from fedvox.plugins import require
from fedvox.speech.model import SpeechModel

_OF_BLOCKS = re.compile(r"(top|biases|norms|lora)(?::(\d{1,9}))?")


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
            adapted += _top_blocks(model, choice, match[2])
            continue
        else:
            found = _of_blocks(model, match[1], _top_blocks(model, choice, match[2]))
        if not found:
            names = ", ".join(name for name, _ in list(model.named_parameters())[-6:])
            raise FedvoxError(
                f"model.train: {choice!r} matches no parameter. Choose all, head, top:N, biases, norms or "
                f"lora, or a pattern with * for any text. The names end {names}."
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


def merge_lora(model: SpeechModel) -> None:
    """Add each adapter into its layer, which leaves a model of the seed's own shape."""
    for name, module in list(model.named_modules()):
        if hasattr(module, "lora_A"):
            module.merge()
            increment_version(module.weight)  # peft writes through `.data`, which FasterLayers cannot see.
            model.set_submodule(name, module.get_submodule("base_layer"))


def _named(model: SpeechModel, pattern: str) -> list[nn.Parameter]:
    return [each for name, each in model.named_parameters() if fnmatchcase(name, pattern)]


def _of_blocks(model: SpeechModel, kind: str, blocks: nn.ModuleList) -> list[nn.Parameter]:
    if kind == "biases":
        return [each for name, each in blocks.named_parameters() if name.endswith("bias")]
    if kind == "norms":
        norms = [module for module in blocks.modules() if "Norm" in type(module).__name__]
        return [each for module in norms for each in module.parameters(recurse=False)]
    return [*blocks.parameters(), *_head(model).parameters()]


def _top_blocks(model: SpeechModel, choice: str, count: str | None) -> nn.ModuleList:
    blocks = model.block_stack()
    if not blocks or not 1 <= int(count or len(blocks)) <= len(blocks):
        raise FedvoxError(
            f"model.train: {choice!r} does not fit a model with a list of {len(blocks)} blocks. "
            "Name from 1 to that many, or use a pattern of parameter names."
        )
    return blocks[len(blocks) - int(count or len(blocks)) :]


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
