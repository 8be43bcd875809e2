"""Cutting a long recording into segments, and giving each its words from a transcript without times."""
