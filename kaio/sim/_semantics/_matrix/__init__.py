"""The tensor-core instructions, and the moves of their fragments."""
