"""What is fitted to the raw features, and saved with a model."""
