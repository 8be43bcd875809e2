"""Features, models, their objectives, decoding and scoring."""
