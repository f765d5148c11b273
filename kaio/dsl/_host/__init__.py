"""The Python objects that a kernel captures, and how a launch notices that they changed."""
