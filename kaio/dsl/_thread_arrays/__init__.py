"""One thread's small arrays, on which NumPy's operators and functions work."""
