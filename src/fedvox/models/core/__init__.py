"""What every model family builds on: the model, its objective, its transcriber and its record."""
