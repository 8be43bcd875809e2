"""Whisper in CTranslate2, the format of faster-whisper: writing it, and running it."""
