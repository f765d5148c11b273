"""Checks a launch's configuration and arguments, and queues it."""
