"""Scalar and array types, annotations, and the signatures that kernels are compiled for."""
