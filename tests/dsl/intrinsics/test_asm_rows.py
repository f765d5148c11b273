"""`kaio.asm` reaches every row of the instruction table, or says why it can't."""

import numpy as np
import pytest

import kaio
from kaio import Array, u32, u64
from kaio.dsl._intrinsics._asm import _obstacle, _scalar_type
from kaio.ir import isa
from tests.ir.agreement.cases import is_at_home
from tests.ir.forms import sample_of

FORMS = [form for row in isa.ROWS for form in sample_of(row, 2) if is_at_home(form)]


def is_reachable(form):
    spaces = {spec.space for spec in form.operands}
    return (
        not any(map(_obstacle, form.operands))
        and not spaces & {"const", "param"}
        and not form.effect & (isa.Effect.BRANCHES | isa.Effect.EXITS)
        and not form.row.needs.until
        and form.opcode not in ("stackrestore", "setmaxnreg")  # these need more around them
        and form.mnemonic != "griddepcontrol.wait"  # it takes `.nc` from the kernel's loads
    )


def argument(spec, arrays, constant):
    if spec.kind == "address":
        return arrays[spec.space or "global"]
    if spec.count:
        return [argument(spec._replace(count=0), arrays, constant)] * spec.count
    dtype = _scalar_type(spec.type)
    if spec.literal or constant:
        return spec.values[-1] if spec.values else True if spec.type == "pred" else 1
    return dtype(arrays["global"][0])


def flattened(result):
    if isinstance(result, tuple):
        return [value for part in result for value in flattened(part)]
    return [] if result is None else [result]


@pytest.mark.parametrize("constant", [False, True])
def test_what_it_emits_for_every_row_is_valid(constant):
    forms = [(form.mnemonic, form.signatures) for form in FORMS if is_reachable(form)]

    @kaio.kernel
    def kernel(x: Array[u64]):
        arrays = {"global": x, "shared": kaio.shared(u64, 4), "local": kaio.local(u64, 4)}
        kaio.asm("add.cc.u32", u32(x[0]), 1)
        for mnemonic, signatures in forms:
            for specs in signatures:
                inputs = [argument(spec, arrays, constant) for spec in specs if spec.reads]
                for value in flattened(kaio.asm(mnemonic, *inputs)):
                    x[1] = u64(value)

    ptx = kernel.ptx(target="sm_90a")  # and ptxas assembles it
    missing = {mnemonic for mnemonic, _ in forms if mnemonic not in ptx}
    assert missing <= {"mov.u16", "mov.b16"}  # whose two registers can share a name


@pytest.mark.parametrize(
    ("mnemonic", "reason"),
    [
        ("bra", "can't jump"),
        ("atom.exch.b128", "needs a 128-bit register"),
        ("cp.async.bulk.prefetch.tensor.1d.L2.global", "takes a tensor map"),
        ("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32", "changes its registers"),
        ("ld.const.u32", "can't address an array in global memory"),
        ("cvta.global.u64", "needs u64 here"),
        ("wmma.load.a.sync.aligned.row.m16n16k16.f16", "not supported"),
    ],
)
def test_what_it_cannot_reach_is_refused_with_the_reason(mnemonic, reason):
    @kaio.kernel
    def kernel(x: Array[u64]):
        kaio.asm(mnemonic, x)

    with pytest.raises(kaio.CompileError, match=reason):
        kernel.ptx(target="sm_90a")


def test_pairs_of_results_and_operands_that_must_be_registers():
    @kaio.kernel
    def kernel(x: Array[u32]):
        x[1] = kaio.asm("vadd4.u32.u32.u32.sat", x[0], 0x0180FF02, 0)
        x[2], x[3] = kaio.asm("lop3.or.b32", x[0], 0xFF, 0, 0xC0, False)
        x[4], x[5] = kaio.asm("setp.lt.f16x2", kaio.f16x2(3, 1), kaio.f16x2(2, 2))

    x = np.uint32([0x10900203, 9, 9, 9, 9, 9])
    kernel[1, 1](x)
    assert x[1:].tolist() == [0x11FFFF05, 3, 1, 0, 1]
