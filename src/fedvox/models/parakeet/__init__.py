"""NVIDIA's Parakeet: a FastConformer under a token-and-duration transducer (TDT)."""
