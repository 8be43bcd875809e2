"""From a manifest's rows to a model's input: settings, packing, augmentation, features and their cache."""
