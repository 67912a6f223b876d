"""Decides which nodes around a convolution fold into it, for PyTorch's graphs and ONNX's alike."""
