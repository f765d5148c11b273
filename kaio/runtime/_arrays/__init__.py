"""Buffers, other libraries' arrays, and copies between them."""
