"""The paper's CTC transformer."""

from fedvox.speech.transformer.model import Transformer

__all__ = ["Transformer"]
