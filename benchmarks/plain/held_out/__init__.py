"""The kernels that judge the compiler on programs it was never tuned for."""
