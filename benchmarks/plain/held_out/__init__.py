"""The kernels that judge the compiler on programs that it was never tuned for."""
