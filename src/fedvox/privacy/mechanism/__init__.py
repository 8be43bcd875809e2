"""Clipping users' deltas, and releasing their sum with noise."""
