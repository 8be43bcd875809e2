"""Finding the best transcript among a model's outputs."""
