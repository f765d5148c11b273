"""Random programs of fragments, run as kernels and on NumPy arrays."""
