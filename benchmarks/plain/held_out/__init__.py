"""These kernels were written after the compiler was last tuned."""
