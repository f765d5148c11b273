"""The backend for a GPU: cuda-bindings's driver API, on the primary context."""
