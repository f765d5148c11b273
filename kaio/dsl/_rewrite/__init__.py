"""Finds a function's source, and rewrites it so that the tracer runs its control flow."""
