"""Kernels written with fragments, each beside a Triton kernel of the same algorithm and precision.

`cases.py` has the sizes, the configurations and what torch expects. A case's two kernels are in
files of its name, in `with_kaio` and `with_triton`. Each such file has a function `prepare`, which
takes the case's arguments and one configuration, and returns a launch. All its other functions are
kernel code, whose lines are counted. A trick that one side uses, the other uses too.
"""
