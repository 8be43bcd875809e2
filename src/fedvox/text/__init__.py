"""Bringing transcripts to the form in which they are learned and scored."""

from fedvox.text.characters import PAPER_ALPHABET
from fedvox.text.normalising import normalise, without_tags, written_form

__all__ = ["PAPER_ALPHABET", "normalise", "without_tags", "written_form"]
