"""What fedvox keeps on disk: run folders, checkpoints, models and privacy statements."""
