"""Running a recipe across machines with Flower."""
