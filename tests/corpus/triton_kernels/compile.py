"""Triton kernels. Running this file, with Triton installed, rewrites ptx.zip. It needs no GPU."""

import json
import zipfile
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

KERNELS = []


def kernel(*types, first_sm=80, **options):
    def register(function):
        KERNELS.append((triton.jit(function), types, first_sm, options))

    return register


@kernel("*fp32", "*fp32", "i32")
def softmax(x, out, n):
    columns = tl.arange(0, 256)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), columns < n)


@kernel("*bf16", "*fp32", num_warps=8)
def layer_norm(x, out):
    at = tl.arange(0, 16)[:, None] * 128 + tl.arange(0, 128)
    rows = tl.load(x + at).to(tl.float32)
    centred = rows - tl.sum(rows, 1)[:, None] / 128
    tl.store(out + at, centred * tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / 128))


@kernel("*i32", "*i32")
def scan_columns(x, out):
    at = tl.arange(0, 32)[:, None] * 16 + tl.arange(0, 16)
    tl.store(out + at, tl.cumsum(tl.load(x + at), 0))


@kernel("*i32", "*i32")
def sort(x, out):
    at = tl.arange(0, 256)
    tl.store(out + at, tl.sort(tl.load(x + at)))


@kernel("*fp16", "*fp16")
def transpose(x, out):
    rows, columns = tl.arange(0, 64), tl.arange(0, 32)
    tile = tl.load(x + rows[:, None] * 32 + columns)
    tl.store(out + columns[:, None] * 64 + rows, tl.trans(tile))


@kernel("*i32", "*i32")
def histogram(x, out):
    counts = tl.histogram(tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 256)), 32)
    tl.atomic_add(out + tl.arange(0, 32), counts)


@kernel("*fp32", "*i32")
def argmax(x, out):
    rows = tl.arange(0, 8)
    tl.store(out + rows, tl.argmax(tl.load(x + rows[:, None] * 128 + tl.arange(0, 128)), 1))


@kernel("*fp32", "*i32", "*fp32")
def locked_sum(x, lock, out):
    at = tl.arange(0, 128)
    part = tl.load(x + tl.program_id(0) * 128 + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + at, tl.load(out + at) + part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@kernel("*fp32", "*fp32")
def atomic_maximum(x, out):
    at = tl.arange(0, 128)
    tl.atomic_max(out + at % 4, tl.load(x + tl.program_id(0) * 128 + at))


@triton.jit(noinline=True)
def _collatz_step(n):
    return tl.where(n % 2 == 0, n // 2, 3 * n + 1)


@kernel("*i64", "*i32")
def collatz(x, out):
    n, steps = tl.load(x + tl.program_id(0)), 0
    while n != 1:
        n = _collatz_step(n)
        steps += 1
    tl.store(out + tl.program_id(0), steps)


@triton.jit
def _product(a, b, out, depth):
    side, step = tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), out.dtype.element_ty)
    for k in range(0, depth, 32):
        left = tl.load(a + side[:, None] * depth + k + step)
        right = tl.load(b + side * depth + k + step[:, None])
        total = tl.dot(left, right, total, out_dtype=out.dtype.element_ty)
    tl.store(out + side[:, None] * 64 + side, total)


@kernel("*bf16", "*bf16", "*fp32", "i32", num_stages=3)
def matmul_bf16(a, b, out, depth):
    _product(a, b, out, depth)


@kernel("*fp32", "*fp32", "*fp32", "i32", num_stages=2)
def matmul_tf32(a, b, out, depth):
    _product(a, b, out, depth)


@kernel("*i8", "*i8", "*i32", "i32", num_stages=4, num_warps=8)
def matmul_i8(a, b, out, depth):
    _product(a, b, out, depth)


@kernel("*fp8e4nv", "*fp8e4nv", "*fp32", "i32", first_sm=90)
def matmul_fp8(a, b, out, depth):
    _product(a, b, out, depth)


@kernel("*fp16", "*fp16", "*fp16", "*fp32", "i32", num_stages=2)
def attention(q, k, v, out, length):
    rows, features = tl.arange(0, 64), tl.arange(0, 32)
    at = rows[:, None] * 32 + features
    queries = tl.load(q + at)
    most, total = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    mixed = tl.zeros((64, 32), tl.float32)
    for start in range(0, length, 64):
        scores = tl.dot(queries, tl.trans(tl.load(k + start * 32 + at)))
        new_most = tl.maximum(most, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_most[:, None]), tl.exp(most - new_most)
        values = tl.load(v + start * 32 + at)
        mixed = tl.dot(weights.to(tl.float16), values, mixed * decay[:, None])
        most, total = new_most, total * decay + tl.sum(weights, 1)
    tl.store(out + at, mixed / total[:, None])


@kernel("*fp16", "*fp16", "*fp32", "i32", first_sm=90, num_stages=3)
def matmul_tma(a, b, out, depth):
    left = tl.make_tensor_descriptor(a, [64, depth], [depth, 1], [64, 32])
    right = tl.make_tensor_descriptor(b, [64, depth], [depth, 1], [64, 32])
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 32):
        total = tl.dot(left.load([0, k]), right.load([0, k]).T, total)
    tl.make_tensor_descriptor(out, [64, 64], [64, 1], [64, 64]).store([0, 0], total)


def main():
    triton.knobs.compilation.disable_line_info = True  # which would have this machine's paths
    programs = {}
    for function, types, first_sm, options in KERNELS:
        signature = dict(zip(function.arg_names, types, strict=True))
        aligned = {(at,): [["tt.divisibility", 16]] for at in range(len(types))}
        source = triton.compiler.ASTSource(function, signature, attrs=aligned)
        for sm in (sm for sm in (80, 90) if sm >= first_sm):
            compiled = triton.compile(source, GPUTarget("cuda", sm, 32), options)
            programs[f"{function.__name__} sm_{sm}"] = {
                "ptx": compiled.asm["ptx"],
                "threads": 32 * compiled.metadata.num_warps,
                "shared_bytes": compiled.metadata.shared,
            }
    with zipfile.ZipFile(Path(__file__).with_name("ptx.zip"), "w") as archive:
        archive.writestr(zipfile.ZipInfo("ptx.json"), json.dumps(programs), zipfile.ZIP_LZMA)


if __name__ == "__main__":
    main()
