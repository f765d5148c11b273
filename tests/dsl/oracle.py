"""Runs one function both as plain Python on NumPy arrays and as a kernel of one thread."""

import copy

import numpy as np

import kaio


def launch(function, *args, **options):
    """Run `function` as a kernel on copies of the arguments, and return those."""
    args = copy.deepcopy(args)
    kaio.kernel(**options)(function)[1, 1](*args)
    return args


def assert_same(got, want):
    """Bit for bit, but any NaN equals any other."""
    got, want = np.broadcast_arrays(got, want)
    assert got.dtype == want.dtype
    differs = got.view(f"u{got.itemsize}") != want.view(f"u{got.itemsize}")
    differs &= (got == got) | (want == want)
    assert not differs.any(), (
        f"at {np.argwhere(differs)[:4].tolist()}: {got[differs][:4]} != {want[differs][:4]}"
    )


def agrees(*inputs, out="int64", size=12):
    """Make a test of `function(x, out)`: for each input `x`, Python and kaio must fill `out` alike.

    A list stands for an int32 array, or a float32 one if it has a float in it.
    """

    def make_test(function):
        def test():
            kernel = kaio.kernel(fma=False)(function)
            for x in inputs:
                if isinstance(x, list):
                    x = np.array(x, "float32" if float in map(type, x) else "int32")
                want, got = np.full(size, 99, out), np.full(size, 99, out)
                with np.errstate(all="ignore"):
                    function(x.copy(), want)
                kernel[1, 1](x.copy(), got)
                assert_same(got, want)

        return test

    return make_test
