"""Hugging Face CTC models. Only `loading` imports transformers, and only when it is called."""
