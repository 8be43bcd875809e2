"""Hugging Face models: CTC models and Whisper. transformers is imported only when one is loaded."""
