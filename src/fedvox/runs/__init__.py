"""A run on disk: its specification, checkpoint, privacy statement and published files."""
