"""What Python's calls, operators, statements and built-in functions mean in a kernel."""
