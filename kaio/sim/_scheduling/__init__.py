"""Runs a launch: cuts the grid into waves, and decides which threads run next."""
