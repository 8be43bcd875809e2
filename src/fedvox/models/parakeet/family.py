"""Parakeet's record. Its CTC models belong to the CTC family."""

from dataclasses import replace

from fedvox.models.huggingface.loading import pretrained_family
from fedvox.models.parakeet.model import ParakeetModel
from fedvox.models.parakeet.onnx.conversion import ONNX_ASR

PARAKEET = replace(
    pretrained_family(
        "Parakeet",
        ParakeetModel,
        lambda config: config.get("model_type") == "parakeet_tdt",
        {"onnx": ONNX_ASR},
    ),
    licence="cc-by-4.0",
    credit=(
        "It is adapted from [Parakeet](https://huggingface.co/nvidia/parakeet-tdt-0.6b-v3), which NVIDIA "
        "made and publishes under the licence [CC BY 4.0](https://creativecommons.org/licenses/by/4.0/). "
        "Keep this notice when you share the model."
    ),
)
