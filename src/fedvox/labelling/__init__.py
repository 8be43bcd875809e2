"""Targets for audio that nobody has transcribed."""
