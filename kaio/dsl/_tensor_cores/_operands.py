"""The checks and register order of matrix operands, which `mma` and `wgmma` share."""

from typing import Any

from kaio import ir
from kaio._types._dtypes import ScalarType, bf16, f8e4m3, f8e5m2, f16, f32, i8, i32, u8, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import compute
from kaio.dsl._scalar._promote import describe
from kaio.dsl._tensor_cores._fragment import Fragment
from kaio.dsl._tensor_cores._requirements import flag

#: One instruction multiplies along this many bytes of each row of `a`.
STEP_BYTES = 32

ELEMENTS = {f16: "f16", bf16: "bf16", f32: "tf32", i8: "s8", u8: "u8"}
ELEMENTS |= {f8e4m3: "e4m3", f8e5m2: "e5m2"}


def require_element(dtype: ScalarType) -> None:
    if dtype not in ELEMENTS:
        raise Refusal(f"the tensor cores multiply {', '.join(map(str, ELEMENTS))}, but not {dtype}")


def product_types(a: Any, b: Any, sums: Any, tf32: Any) -> str:
    """Check the types and shapes of a product, and return its types as PTX writes them."""
    require_element(a.dtype)
    mixable = a.dtype.itemsize == b.dtype.itemsize == 1 and a.dtype.is_float == b.dtype.is_float
    if a.dtype is not b.dtype and not mixable:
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
    return f"{'f32' if wanted is f32 else 's32'}.{ELEMENTS[a.dtype]}.{ELEMENTS[b.dtype]}"


def require_operand_layout(fragment: Fragment, name: str, transposed: bool) -> None:
    fits = fragment.columns.run * fragment.dtype.itemsize == 4 and 1 not in fragment.shape
    if not fits or fragment.transposed != transposed:
        raise Refusal(
            f"{describe(fragment)} is not spread over the threads as operand {name} must be\n"
            f"Load it with kaio.mma.load_{name}(...). Sums can be operand a once they are 16-bit."
        )


def registers_of(matrix: Fragment) -> list[list[ir.Reg]]:
    """Return the registers of an operand, row by row. An f32 is rounded to tf32."""
    grid = matrix.registers()
    if matrix.dtype is f32:
        rounding = "rn" if builder().target.sm >= 90 else "rna"
        grid = [[compute(u32, f"cvt.{rounding}.tf32.f32", x.register) for x in row] for row in grid]
    return [[value.register for value in row] for row in grid]


def a_registers(grid: list[list[Any]], m: int, k: int) -> list[Any]:
    """Return the four registers of operand a for 16 of a warp's rows, and one step."""
    return [grid[2 * m + i][2 * k + j] for j in range(2) for i in range(2)]
