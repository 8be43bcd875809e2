"""Manifests: their rows, an index over them, and splits by speaker."""
