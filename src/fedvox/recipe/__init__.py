"""Recipes: the settings of a run, the YAML files that hold them, and the built-in ones. Needs no torch."""
