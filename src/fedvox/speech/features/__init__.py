"""From audio samples to a model's input: log-mel features, augmentation and the cache on disk."""
