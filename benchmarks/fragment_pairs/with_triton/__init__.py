"""The Triton side of each pair. All arrays are contiguous."""
