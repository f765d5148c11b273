"""The kaio side of each pair."""
