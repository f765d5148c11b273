"""The types and shapes of matrix operands, which `mma` and `wgmma` share."""

from typing import Any

from kaio._types._dtypes import ScalarType, bf16, f8e4m3, f8e5m2, f16, f32, i8, i32, u8
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._tensor_cores._requirements import flag

#: One instruction multiplies along this many bytes of each row of `a`.
STEP_BYTES = 32
#: The most registers for sums. Of a thread's 255, some are needed for addresses and counters.
MOST_SUMS = 232

ELEMENTS = {f16: "f16", bf16: "bf16", f32: "tf32", i8: "s8", u8: "u8"}
ELEMENTS |= {f8e4m3: "e4m3", f8e5m2: "e5m2"}


def require_element(dtype: ScalarType) -> None:
    if dtype not in ELEMENTS:
        raise Refusal(f"the tensor cores multiply {', '.join(map(str, ELEMENTS))}, but not {dtype}")


def can_mix(a: ScalarType, b: ScalarType) -> bool:
    return a is b or (a.itemsize == b.itemsize == 1 and a.is_float == b.is_float)


def ptx_types(a: ScalarType, b: ScalarType) -> str:
    return f"{'f32' if a.is_float else 's32'}.{ELEMENTS[a]}.{ELEMENTS[b]}"


def check_product(a: Any, b: Any, sums: Any, tf32: Any) -> None:
    require_element(a.dtype)
    if not can_mix(a.dtype, b.dtype):
        raise Refusal(f"{a.dtype} can't be multiplied with {b.dtype}\nConvert one of them.")
    require_element(b.dtype)
    if flag(tf32, "tf32") != (a.dtype is f32):
        raise Refusal(
            f"tf32=True is for operands of f32, and these are of {a.dtype}"
            if tf32
            else "the tensor cores keep 11 of the 24 bits of an f32\nPass tf32=True to accept that."
        )
    wanted = f32 if a.dtype.is_float else i32
    if sums.dtype is not wanted:
        raise Refusal(f"products of {a.dtype} are summed in {wanted}, not in {sums.dtype}")
    (m, k), (depth, n) = a.shape, b.shape
    if k != depth or (m, n) != sums.shape:
        raise Refusal(f"the shapes don't fit: {sums.shape} can't be {a.shape} @ {b.shape}")
    if k % (step := STEP_BYTES // a.dtype.itemsize):
        raise Refusal(f"the inner size of a product of {a.dtype} is a multiple of {step}, not {k}")
