"""Static analysis of a kernel, done once before it first runs."""
