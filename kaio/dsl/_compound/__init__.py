"""Numbers that are made of several scalars. Each is one class, which the tracer never names."""
