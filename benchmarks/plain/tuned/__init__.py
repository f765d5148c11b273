"""The kernels whose timings may guide work on the compiler."""
