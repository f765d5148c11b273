"""Runs a function on fragments and on NumPy's arrays, and reads what kaio decided."""

import numpy as np

import kaio

#: For each team: its module, the block's threads, the teams in that block, and which one this is.
TEAMS = {
    "block": (kaio.block, 96, 1, lambda: 0),
    "warpgroup": (kaio.warpgroup, 256, 2, kaio.warpgroup.index),
    "warp": (kaio.warp, 64, 2, kaio.warp.index),
}


def numbers(shape, dtype=np.float32, seed=0, most=9):
    """Small whole numbers, which add up exactly in any order."""
    least = 0 if np.dtype(dtype).kind in "ub" else -most
    return np.random.default_rng(seed).integers(least, most + 1, shape).astype(dtype)


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def box(array, at, shape, fill=0):
    """What a load gives, worked out one element at a time."""
    found = np.full(shape, fill, array.dtype)
    for index in np.ndindex(shape):
        if (place := _place(array, at, index)) is not None:
            found[index] = array[place]
    return found


def pasted(array, at, part):
    """What a store leaves, worked out one element at a time."""
    found = array.copy()
    for index in np.ndindex(part.shape):
        if (place := _place(array, at, index)) is not None:
            found[place] = part[index]
    return found


def _place(array, at, index):
    steps = (0,) * (array.ndim - len(index)) + index
    place = tuple(start + step for start, step in zip(at, steps, strict=True))
    return place if all(0 <= i < n for i, n in zip(place, array.shape, strict=True)) else None


def same(found, expected, what=""):
    """Assert equal values, with NaNs in the same places and zeros of the same signs."""
    if found.dtype.kind not in "iub":
        found, expected = found.astype(np.float64), np.asarray(expected).astype(np.float64)
        zeros = (found == 0) & (expected == 0)
        assert (np.signbit(found) == np.signbit(expected))[zeros].all(), f"a zero's sign, {what}"
    np.testing.assert_array_equal(found, expected, what)


def agrees(function, *arrays, team="block", threads=None, reference=None, rtol=0):
    """Assert that a function's results have the shapes, types and values that NumPy gives.

    It takes a fragment for each array and returns a tuple. Each team of the block gets the elements
    in another order, and a result that is a number must reach all of its threads.
    """
    module, usual, teams, which = TEAMS[team]
    threads = threads or usual
    inputs = tuple(np.stack([np.roll(each, n) for n in range(teams)]) for each in arrays)
    with np.errstate(all="ignore"):
        results = [(reference or function)(*own) for own in zip(*inputs, strict=True)]
    expected = [np.stack(each) for each in zip(*results, strict=True)]
    shapes, wanted = [each.shape for each in arrays], [each.shape[1:] for each in expected]
    expected = [each if each.ndim > 1 else each.repeat(threads // teams) for each in expected]

    @kaio.kernel(block=threads)
    def run(inputs, outputs):
        pairs = zip(inputs, shapes, strict=True)
        found = function(*[module.load(x, (which(), *[0] * len(s)), s) for x, s in pairs])
        for n, (each, out, shape) in kaio.unroll(
            enumerate(zip(found, outputs, wanted, strict=True))
        ):
            assert each.dtype == out.dtype, f"result {n} is of {each.dtype}, not {out.dtype}"
            if shape:
                assert each.shape == shape, f"result {n} has the shape {each.shape}, not {shape}"
                each.store(out, (which(), *[0] * len(shape)))
            else:
                out[kaio.thread_idx.x] = each

    outputs = tuple(np.full_like(each, 77) for each in expected)
    run[1, threads](inputs, outputs)
    for n, (found, each) in enumerate(zip(outputs, expected, strict=True)):
        if rtol:
            np.testing.assert_allclose(found, each, rtol, err_msg=f"result {n}")
        else:
            same(found, each, f"result {n}")


def compiled(kernel, target, **examples):
    """Return the PTX that a launch with these arguments gets, and its notes by their kind."""
    special = kernel.specialize(**examples)
    notes = {kind: [] for kind in ("layout", "conversion", "product", "pipeline")}
    for each in special._traced(target, sizes=special._small).signature.fragment_notes:
        notes[each.kind].append(each.text)
    return special.ptx(target, small=True), notes
