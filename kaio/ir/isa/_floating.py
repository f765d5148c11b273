"""Floating-point arithmetic in single, double and half precision."""

from kaio.ir.isa._needs import FERMI, HALVES
from kaio.ir.isa._table import Needs, Row

_ROUNDING = "rn rz rm rp"
_HALF, _BRAIN = "f16 f16x2", "bf16 bf16x2"
_UNARY, _BINARY, _TERNARY = ">$T $T", ">$T $T $T", ">$T $T $T $T"
_SM75, _SM80, _SM90 = Needs(75, (7, 0)), Needs(80, (7, 0)), Needs(90, (7, 8))
_SM86, _OOB = Needs(86, (7, 2)), Needs(90, (8, 1))
_DIRECTED = {"rz|rm|rp": FERMI}


def _arithmetic(op: str) -> tuple[Row, ...]:
    return (
        Row(op + "{.$rnd}{.ftz}{.sat}.$T", _BINARY, extra={"rm|rp": FERMI}, rnd=_ROUNDING, T="f32"),
        Row(op + "{.$rnd}.$T", _BINARY, rnd=_ROUNDING, T="f64"),
        Row(op + "{.$rnd}{.ftz}{.sat}.$T", _BINARY, rnd="rn", T=_HALF, needs=HALVES),
        Row(op + "{.$rnd}.$T", _BINARY, rnd="rn", T=_BRAIN, needs=_SM90),
    )


def _rounded(op: str, operands: str, saturates: str = "") -> tuple[Row, ...]:
    return (
        Row(op + ".$rnd{.ftz}" + saturates + ".$T", operands, needs=FERMI, rnd=_ROUNDING, T="f32"),
        Row(
            op + ".$rnd.$T",
            operands,
            extra=None if saturates else _DIRECTED,
            rnd=_ROUNDING,
            T="f64",
        ),
    )


def _sign(op: str, half_needs: Needs) -> tuple[Row, ...]:
    return (
        Row(op + "{.ftz}.$T", _UNARY, T="f32"),
        Row(op + ".$T", _UNARY, T="f64"),
        Row(op + "{.ftz}.$T", _UNARY, T=_HALF, needs=half_needs),
        Row(op + ".$T", _UNARY, T=_BRAIN, needs=_SM80),
    )


def _extremum(op: str) -> tuple[Row, ...]:
    return (
        Row(op + "{.ftz}{.NaN}.$T", _BINARY, T="f32", extra={"NaN": _SM80}),
        Row(op + ".$T", _BINARY, T="f64"),
        Row(op + "{.ftz}{.NaN}.$T", _BINARY, T=_HALF, needs=_SM80),
        Row(op + "{.NaN}.$T", _BINARY, T=_BRAIN, needs=_SM80),
        Row(op + "{.ftz}{.NaN}.xorsign.abs.$T", _BINARY, T=f"f32 {_HALF}", needs=_SM86),
        Row(op + "{.NaN}.xorsign.abs.$T", _BINARY, T=_BRAIN, needs=_SM86),
    )


ROWS = (
    *_arithmetic("add"),
    *_arithmetic("sub"),
    *_arithmetic("mul"),
    *_rounded("fma", _TERNARY, "{.sat}"),
    *_rounded("mad", _TERNARY, "{.sat}"),
    Row("fma.$rnd{.ftz}{.sat}.$T", _TERNARY, rnd="rn", T=_HALF, needs=HALVES),
    Row("fma.$rnd{.ftz}.relu.$T", _TERNARY, rnd="rn", T=_HALF, needs=_SM80),
    Row("fma.$rnd{.relu}.$T", _TERNARY, rnd="rn", T=_BRAIN, needs=_SM80),
    Row("fma.$rnd.oob.sat.$T", _TERNARY, rnd="rn", T=_HALF, needs=_OOB),
    Row("fma.$rnd.oob{.relu}.$T", _TERNARY, rnd="rn", T=f"{_HALF} {_BRAIN}", needs=_OOB),
    *_rounded("div", _BINARY),
    Row("rcp.$rnd{.ftz}.$T", _UNARY, extra={**_DIRECTED, "f32": FERMI}, rnd=_ROUNDING, T="f32 f64"),
    *_rounded("sqrt", _UNARY),
    *_sign("neg", Needs(53, (6, 0))),
    *_sign("abs", Needs(53, (6, 5))),
    *_extremum("min"),
    *_extremum("max"),
    Row("copysign.$T", _BINARY, T="f32 f64", needs=FERMI),
    Row(
        "testp.$test.$T",
        ">pred $T",
        test="finite infinite number notanumber normal subnormal",
        T="f32 f64",
        needs=FERMI,
    ),
    Row("div.approx{.ftz}.$T", _BINARY, T="f32"),
    Row("div.full|{.ftz}.$T", _BINARY, T="f32"),
    *(
        Row(op + ".approx{.ftz}.$T", _UNARY, T="f32")
        for op in ("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2")
    ),
    Row("rcp.approx.ftz.$T", _UNARY, T="f64", needs=Needs(20, (2, 1))),
    Row("rsqrt.approx{.ftz}.$T", _UNARY, T="f64", extra={"ftz": Needs(20, (4, 0))}),
    Row("ex2.approx.$T", _UNARY, T=_HALF, needs=_SM75),
    Row("ex2.approx.ftz.$T", _UNARY, T=_BRAIN, needs=_SM90),
    Row("tanh.approx.$T", _UNARY, T=f"f32 {_HALF}", needs=_SM75),
    Row("tanh.approx.$T", _UNARY, T=_BRAIN, needs=_SM90),
)
