"""All that comes before round 1: from a recipe to a checked specification and a calibrated model."""
