"""Sampling, clipping, noise, accounting and planning."""

# No module of this package may take one of these names: importing it would replace the function.
from fedvox.privacy.accounting.planning import Budget, epsilon, noise, population

__all__ = ["Budget", "epsilon", "noise", "population"]
