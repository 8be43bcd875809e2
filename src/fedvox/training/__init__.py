"""A training run: checking its inputs, starting or resuming it, and the loop over rounds."""
