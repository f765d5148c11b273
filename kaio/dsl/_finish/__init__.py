"""Passes over a whole traced kernel, which turn it into a module."""
