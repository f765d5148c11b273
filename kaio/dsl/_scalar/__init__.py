"""Arithmetic, comparisons and conversions of scalars."""
