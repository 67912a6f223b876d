"""Convolutions that need gradients."""
