"""From a model's outputs to text: searches, their guides, word times and subtitles."""
