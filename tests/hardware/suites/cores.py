"""The layouts of the tensor cores' building blocks, by kernels that are written in Python.

A round trip would hide a formula that is wrong at both ends, so each case has the hardware at one
end: TMA, `ldmatrix`, `stmatrix` or a multiplication.
"""

import itertools

import numpy as np

import kaio
from kaio import Const, bf16, f8e4m3, f8e5m2, f16, f32, f64, i8, u8
from tests.dsl.tensor_cores.support import distinct, fetched, filled, send
from tests.hardware.case import Case, Random


class PythonCase(Case):
    """Its `ptx` is a kernel, which is compiled afresh and so held to the recording too."""

    def run(self, device):
        arguments = [a.copy() if isinstance(a, np.ndarray) else a for a in self.arguments]
        self.ptx.configure(self.grid, self.block, device=device)(*arguments)
        return self.results_in([arguments[at] for at in self.outputs])


@kaio.kernel(block=32)
def swizzle_in(source, shape: Const[tuple], out):
    """Shows the tile's memory through a tile of another width, so its pattern doesn't cancel."""
    tile = fetched(source, shape)
    raw = kaio.tile(u8, (tile.nbytes // 32, 32), over=tile)
    for n in range(kaio.thread_idx.x, len(out), 32):
        out[n] = raw[n // 2, n % 2 * 16]


@kaio.kernel(block=32)
def swizzle_out(source, shape: Const[tuple], out):
    send(out, (0, 0), filled(source, shape))


@kaio.kernel(block=32)
def loaded(source, shape: Const[tuple], turned: Const[bool], operand: Const[str], out):
    tile = fetched(source, shape)
    load = kaio.mma.load_a if operand == "a" else kaio.mma.load_b
    note_owners(load(tile.T if turned else tile), out)


def note_owners(fragment, out):
    fragment.store(out[0])
    fragment.map(lambda _: kaio.thread_idx.x).store(out[1])


@kaio.kernel(block=128)
def stored(source, shape: Const[tuple], turned: Const[bool], out):
    tile = kaio.tile(source.dtype, shape)
    view = tile.T if turned else tile
    kaio.mma.fragment(f32, view.shape, warps=4).load_like(source).store(view)
    send(out, (0, 0), tile)


@kaio.kernel(block=128)
def product(
    a, b, shapes: Const[tuple], turned: Const[tuple], how: Const[str], skip: Const[int], out
):
    left, right = fetched(a, shapes[0]), fetched(b, shapes[1])
    left, right = left.T if turned[0] else left, (right.T if turned[1] else right)[:, skip:]
    shape, tf32 = (64, right.shape[1]), a.dtype is f32
    kind = f32 if a.dtype.is_float else kaio.i32
    left = left if how == "tiles" else kaio.mma.load_a(left, warps=4)
    if how == "mma":
        zeros = kaio.mma.fragment(kind, shape, warps=4)
        kaio.mma.multiply(left, kaio.mma.load_b(right), zeros, tf32=tf32).store(out)
    else:
        sums = kaio.wgmma.accumulator(kind, shape)
        sums.multiply(left, right, tf32=tf32)
        kaio.wgmma.wait()
        sums.read().store(out)


@kaio.kernel(block=32, cluster=2)
def multicast(source, shape: Const[tuple], out):
    fetched(source, shape, multicast=True).copy_to(out, (kaio.block_idx.x, 0, 0))
    kaio.cluster.barrier()


def case(name, kernel, *arguments, block=32, blocks=1):
    return PythonCase(name, kernel, arguments, blocks, block)


def tiles():
    for dtype, row_bytes in itertools.product((u8, f16, f64), (32, 64, 96, 128, 192, 256)):
        shape = 16, row_bytes // dtype.itemsize
        source, name = distinct(dtype, shape), f"{dtype} {shape}"
        yield case(f"tma store {name}", swizzle_out, source, shape, np.zeros_like(source))
        if dtype is u8:
            pieces = np.arange(row_bytes, dtype=np.uint8).repeat(16).reshape(shape)
            yield case(f"tma load {name}", swizzle_in, pieces, shape, np.zeros(row_bytes, np.uint8))
    for shape in (16, 16), (8, 64):
        source, out = distinct(f32, shape), np.zeros((2, *shape), np.float32)
        yield case(f"multicast {shape}", multicast, source, shape, out, blocks=2)


def fragments():
    for dtype, operand, turned in itertools.product((i8, f16, f32), "ab", (False, True)):
        shape = (32, 32) if dtype is i8 else (16, 16)
        source, out = distinct(dtype, shape), np.zeros((2, *shape), np.float32)
        name = f"load_{operand} {dtype}{'.T' * turned}"
        yield case(name, loaded, source, shape, turned, operand, out)
    for shape, turned in [((64, 16), False), ((64, 32), False), ((16, 64), True)]:
        source = distinct(f16, shape[::-1] if turned else shape)
        out = np.zeros(shape, np.float16)
        yield case(f"store {shape}{'.T' * turned}", stored, source, shape, turned, out, block=128)


def multiplied(types, n, k, turned, how, skip=0):
    name = f"{how} {types} n={n} k={k} turned={turned} skip={skip}"
    shapes = (64, k)[:: -1 if turned[0] else 1], (k, n)[:: -1 if turned[1] else 1]
    random = Random(name)
    a, b = (
        random.integers(-(dtype is not u8), 2, shape).astype(dtype.dtype)
        for dtype, shape in zip(types, shapes, strict=True)
    )
    out = np.zeros((64, n - skip), np.int8 if not types[0].is_float else np.float16)
    return case(name, product, a, b, shapes, turned, how, skip, out, block=128)


def products():
    pairs = (f16, f16), (bf16, bf16), (f32, f32), (i8, u8), (f8e4m3, f8e5m2)
    for types, how in itertools.product(pairs, ("mma", "registers", "tiles")):
        yield multiplied(types, 8, 64 // types[0].itemsize, (False, True), how)
    for k in 48, 128:  # panels of 32 and 128 bytes along K
        yield multiplied((f16, f16), 8, k, (False, True), "tiles")
    for n, skip in (48, 0), (96, 0), (128, 0), (16, 8), (32, 24), (64, 40):  # and along N
        yield multiplied((f16, f16), n, 32, (True, False), "tiles", skip)


def cases(wide):
    yield from itertools.chain(tiles(), fragments(), products())
