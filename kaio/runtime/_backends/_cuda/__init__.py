"""The backend for a GPU: cuda-python's driver API, on the primary context."""
