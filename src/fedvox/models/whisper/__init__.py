"""Whisper (Radford et al., arXiv 2212.04356)."""
