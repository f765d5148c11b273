"""Warp-wide matrix multiply and accumulate: D = A @ B + C, each spread over 32 threads."""

import re
from collections.abc import Sequence

from kaio.ir._operands import Operand, Sink, Vec
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa._qualifiers import reject_double_literals
from kaio.ir.isa._table import Effect, Modifiers, Needs, Row

_ELEMENT_BITS = {"f64": 64, "f32": 32, "s32": 32, "tf32": 32, "f16": 16, "bf16": 16}
_ELEMENT_BITS |= {"e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1}
_REGISTER = {"f64": "f64", "f32": "f32", "s32": "s32", "f16": "f16x2"}
_REGISTER |= {"bf16": "bf16x2", "tf32": "tf32"}
_FP8, _INT8, _INT4 = "e4m3 e5m2", "s8 u8", "s4 u4"
_SM75, _SM80 = Needs(75, (6, 5)), Needs(80, (7, 0))


def fragment_register(element: str) -> str:
    """Return the type of a register that holds such elements."""
    return _REGISTER.get(element, "u32")


def _fragments(modifiers: Modifiers) -> str:
    m, n, k = map(int, re.findall(r"\d+", modifiers["shape"]))
    # In Volta's shape, each quarter of the warp computes a product of its own.
    threads = 8 if (modifiers["shape"], modifiers["A"]) == ("m8n8k4", "f16") else WARP_SIZE

    def fragment(matrix: str, elements: int) -> str:
        element = modifiers[matrix]
        bits = _ELEMENT_BITS[element]
        register = fragment_register(element)
        mark = "^" if register == "u32" else ""
        return f"{mark}{register}*{elements * bits // threads // max(bits, 32)}"

    sizes = {"D": m * n, "A": m * k, "B": k * n, "C": m * n}
    return ">" + " ".join(fragment(matrix, size) for matrix, size in sizes.items())


def _reject_operands(modifiers: Modifiers, operands: Sequence[Operand]) -> str | None:
    result = operands[0]
    if modifiers["A"] in _FP8.split() and type(result) is Vec and Sink() in result.items:
        return "can't drop a part of its result"
    return reject_double_literals(modifiers, operands)


def _mma(shapes: str, inputs: str, sums: str, needs: Needs, result: str = "") -> Row:
    volta = (shapes, inputs) == ("m8n8k4", "f16")
    types = ".$D.$A.$B.$C"
    if inputs == "b1":
        types += ".$combine.popc"
    elif sums in ("s32", "f64"):
        types = ("{.satfinite}" if sums == "s32" else "{.$rnd}") + types
    return Row(
        "mma.sync.aligned.$shape.$alayout.$blayout" + types,
        _fragments,
        needs=needs,
        extra={"and": Needs(80, (7, 1))},
        effect=Effect.SYNCHRONIZES,
        scope="warp",
        reject_operands=_reject_operands,
        feature="mma.sync.$shape",
        shape=shapes,
        alayout="row col" if volta else "row",
        blayout="row col" if volta else "col",
        D=result or sums,
        A=inputs,
        B=inputs,
        C=sums,
        rnd="rn rz rm rp",
        combine="xor and",
    )


ROWS = (
    _mma("m8n8k4", "f16", "f16", Needs(70, (6, 4)), result="f16 f32"),
    _mma("m8n8k4", "f16", "f32", Needs(70, (6, 4))),
    *(_mma("m16n8k8", "f16", sums, _SM75) for sums in ("f16", "f32")),
    *(_mma("m16n8k16", "f16", sums, _SM80) for sums in ("f16", "f32")),
    _mma("m16n8k8 m16n8k16", "bf16", "f32", _SM80),
    _mma("m16n8k4 m16n8k8", "tf32", "f32", _SM80),
    _mma("m8n8k4", "f64", "f64", _SM80),
    _mma("m16n8k4 m16n8k8 m16n8k16", "f64", "f64", Needs(90, (7, 8))),
    _mma("m8n8k16", _INT8, "s32", _SM75),
    _mma("m16n8k16 m16n8k32", _INT8, "s32", _SM80),
    _mma("m8n8k32", _INT4, "s32", _SM75),
    _mma("m16n8k32 m16n8k64", _INT4, "s32", _SM80),
    _mma("m8n8k128", "b1", "s32", Needs(75, (7, 0))),
    _mma("m16n8k128 m16n8k256", "b1", "s32", _SM80),
    _mma("m16n8k32", _FP8, "f32", Needs(89, (8, 4))),
    _mma("m16n8k16", _FP8, "f32", Needs(89, (8, 7))),
    _mma("m16n8k16 m16n8k32", _FP8, "f16", Needs(89, (8, 7))),
)
