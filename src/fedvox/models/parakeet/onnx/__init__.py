"""Parakeet in ONNX, in the layout that onnx-asr loads: NeMo's two graphs and a vocabulary."""
