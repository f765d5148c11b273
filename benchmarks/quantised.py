"""kaio's quantised products against torch's, interleaved on the same random data. Needs a GPU."""

import torch
from harness import print_figure, record

import kaio
from kaio import ops

CUBE = (4096,) * 3
N, K = 14336, 4096
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def check(result, expected, tolerance=2.5e-3):
    """The default is the error, relative in the 2-norm, that rounding to bf16 explains."""
    error = (result - expected).norm() / expected.norm()
    assert error < tolerance, error


def measure(label, launches, repeats=60):
    """Print the times, and return each peer's over kaio's."""
    timings = kaio.benchmark(launches, repeats=repeats, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    own = timings.pop("kaio").median
    peers = (f"{name} {t.median * 1e6:.1f} ({t.median / own:.2f})" for name, t in timings.items())
    print(f"{label:38} {own * 1e6:7.1f}   {', '.join(peers)}", flush=True)
    return {name: timing.median / own for name, timing in timings.items()}


def operands(shape, dtype):
    """Return normal numbers that were scaled to fill a dtype, with `b` contiguous along K."""
    m, n, k = shape
    sides = []
    for matrix in (torch.randn(m, k, device="cuda"), torch.randn(n, k, device="cuda")):
        scale = matrix.abs().amax(dim=1, keepdim=True) / (448 if dtype is FP8 else 127)
        matrix /= scale
        sides.append(((matrix if dtype is FP8 else matrix.round()).to(dtype), scale))
    (a, a_scale), (b, b_scale) = sides
    return a, b.T, a_scale, b_scale.T


def int8(shape):
    a, b, a_scale, b_scale = given = operands(shape, torch.int8)
    check(ops.scaled_matmul(*given), a.double() @ b.double() * a_scale * b_scale)
    by_rows = b.contiguous()
    launches = {
        "kaio": lambda: ops.scaled_matmul(*given),
        "_int_mm": lambda: torch._int_mm(a, b),
        "with a row-major b": lambda: torch._int_mm(a, by_rows),
    }
    return min(measure(f"int8 {' x '.join(map(str, shape))}", launches).values())


def fp8(shape, *, per_row=False, fast=False):
    a, b, *scales = operands(shape, FP8)
    scales = scales if per_row else [each.mean() for each in scales]
    expected = a.double() @ b.double() * scales[0] * scales[1]
    check(ops.scaled_matmul(a, b, *scales, fast=fast), expected, 4e-3 if fast else 2.5e-3)
    launches = {
        "kaio": lambda: ops.scaled_matmul(a, b, *scales, fast=fast),
        "_scaled_mm": lambda: torch._scaled_mm(a, b, *scales, out_dtype=BF16, use_fast_accum=fast),
    }
    label = f"fp8 {' x '.join(map(str, shape))}{', per row' * per_row}{', fast' * fast}"
    return measure(label, launches)["_scaled_mm"]


def random_weight(n, k, bits, symmetric=True):
    """Return a packed weight, and the same in bf16, contiguous along K."""
    matrix = torch.randn(n, k, device="cuda", dtype=BF16).T
    weight = ops.quantize(matrix, bits, symmetric=symmetric)
    return weight, ops.dequantize(weight, out=matrix)


def exactly(x, weight):
    integers, scales, zeros = ops.unpack_weight(weight)
    integers = integers.double() - (0 if zeros is None else zeros.repeat_interleave(128, 0))
    return x.double() @ (integers * scales.repeat_interleave(128, 0))


def torch_int4(weight):
    """Return torch's product with the same weight, in the layout that torch packs for itself."""
    integers, scales, zeros = ops.unpack_weight(weight)
    fields = (integers + 8 if zeros is None else integers).T.to(torch.uint8)
    packed = torch._convert_weight_to_int4pack(
        (fields[:, ::2] << 4 | fields[:, 1::2]).contiguous(), 8
    )
    offsets = scales * (0 if zeros is None else 8 - zeros.to(BF16))
    factors = torch.stack([scales, offsets], dim=2)
    return lambda x: torch._weight_int4pack_mm(x, packed, 128, factors)


def weights_only(tokens, bits, symmetric=True, n=N, k=K):
    weight, matrix = random_weight(n, k, bits, symmetric)
    x, by_rows = torch.randn(tokens, k, device="cuda", dtype=BF16), matrix.contiguous()
    expected = exactly(x, weight)
    check(ops.quantized_matmul(x, weight), expected, 3.5e-3)
    launches = {
        "kaio": lambda: ops.quantized_matmul(x, weight),
        "bf16": lambda: x @ matrix,
        "row-major": lambda: x @ by_rows,
    }
    if bits == 4 and tokens <= 16:
        peer = torch_int4(weight)
        check(peer(x), expected, 1e-2)
        launches["int4pack"] = lambda: peer(x)
    label = f"int{bits} weights {tokens} x {n} x {k}{', zeros' * (not symmetric)}"
    ratios = measure(label, launches, 60 if tokens <= 512 else 20)
    return ratios.get("int4pack"), min(ratios["bf16"], ratios["row-major"])


def qkv(tokens):
    weights, matrices = zip(*(random_weight(n, K, 4) for n in (4096, 1024, 1024)), strict=True)
    x, joined = (
        torch.randn(tokens, K, device="cuda", dtype=BF16),
        torch.cat([m.T for m in matrices]),
    )
    for result, weight in zip(ops.quantized_qkv(x, *weights), weights, strict=True):
        check(result, exactly(x, weight), 3.5e-3)
    launches = {
        "kaio": lambda: ops.quantized_qkv(x, *weights),
        "three calls": lambda: [ops.quantized_matmul(x, weight) for weight in weights],
        "bf16, joined": lambda: x @ joined.T,
    }
    measure(f"int4 Q/K/V {tokens} x 6144 x {K}", launches)


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; M x N x K, kaio's us, and each peer's (over kaio's)")
    integers, floats = int8(CUBE), fp8(CUBE)
    fp8(CUBE, per_row=True)
    fast = fp8(CUBE, fast=True)
    fp8(CUBE, per_row=True, fast=True)
    fp8((16, N, K))
    one, sixteen = weights_only(1, 4), weights_only(16, 4)
    weights_only(1, 4, symmetric=False)
    weights_only(1, 4, n=K, k=N)
    weights_only(1, 8)
    weights_only(16, 8)
    for tokens in (32, 64, 128, 512, 1024, 4096):
        weights_only(tokens, 4)
    qkv(1)
    print()
    for label, ratio in (
        ("int8 over torch._int_mm", integers),
        ("fp8 over torch._scaled_mm", floats),
        ("fp8, both fast", fast),
        ("int4, M = 1, over torch's", one[0]),
        ("int4, M = 16, over torch's", sixteen[0]),
        ("int4, M = 1, over bf16", one[1]),
        ("int4, M = 16, over bf16", sixteen[1]),
    ):
        print_figure(label, ratio)
    record("int8 matmul / torch._int_mm", integers)
    record("fp8 matmul / torch._scaled_mm", floats)
    record("int4 weights, 1 token / torch's int4", one[0])
    record("int4 weights, 16 tokens / torch's int4", sixteen[0])


if __name__ == "__main__":
    main()
