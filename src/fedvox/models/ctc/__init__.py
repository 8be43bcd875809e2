"""Hugging Face CTC models, such as wav2vec 2.0 and MMS."""
