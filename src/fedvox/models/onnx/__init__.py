"""CTC models in ONNX: writing one, and running it with ONNX Runtime."""
