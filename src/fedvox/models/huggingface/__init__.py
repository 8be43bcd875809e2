"""What the families of Hugging Face models share. transformers is imported only when one is loaded."""
