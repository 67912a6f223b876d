"""Reads PyTorch: its global state, and what an ATen graph spells. It knows nothing of our layers."""
