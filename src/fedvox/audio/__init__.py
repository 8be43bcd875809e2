"""Decoding recordings, finding the speech in them, and log-mel features."""
