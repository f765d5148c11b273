"""Streams, and the ordering of the work that is queued on them."""
