"""Control flow, and the instructions with which threads synchronise or share values."""
