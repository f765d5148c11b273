"""Derives gradients: of functions by carrying tangents, and of kernels by walking back."""
