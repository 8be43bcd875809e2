"""The model families, and training and recognition with a model of any of them."""
