"""Decides where each fragment lives, from a first trace that emits no code for its elements."""
