"""The maths library. Each family of functions is imported when a kernel first uses it.

The functions are plain Python over `Value`s, so `a * b + c` rounds twice and only `fma` fuses:
their results don't depend on the kernel's options.
"""
