"""What a layer is, and how it runs. It knows nothing of how a model's layers are found."""
