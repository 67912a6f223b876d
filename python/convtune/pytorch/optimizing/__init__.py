"""What `optimize` does once for a model."""
