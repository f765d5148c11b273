"""Passes over memory accesses and floats, which run only in a variant for size classes."""
