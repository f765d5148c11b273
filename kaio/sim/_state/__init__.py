"""The state of a running launch, and what instructions use to read and change it."""
