"""Error rates, their intervals, and comparisons between models."""
