"""Every row of the instruction table runs, and gives one thread what it gives many."""

import numpy as np
import pytest

from kaio import PtxLoadError, ir
from kaio.ir import isa
from kaio.sim import Memory, Program
from kaio.sim._lowering._linker import is_lowered
from kaio.sim._semantics import handler_for
from kaio.sim._state._special import is_simulated
from tests.ir.forms import sample_of
from tests.sim.harness import launch

THREADS = 8
SLOTS = 8
SPECIAL_BITS = [
    0,
    2**64 - 1,
    0x8000_0000_8000_8000,
    0x7FF0_0000_7F80_7C00,
    1,
    0x4008_0000_4040_4200,
]


def test_every_row_has_a_handler():
    forms = (form for row in isa.ROWS for form in sample_of(row, 40))
    assert [form for form in forms if not handler_for(form) and not is_lowered(form)] == []


def test_every_special_register_is_simulated():
    assert [name for name in isa.SPECIAL_REGISTERS if not is_simulated(name)] == []


def test_a_form_with_an_unknown_modifier_is_refused_with_its_line():
    row = isa.Row("add.ex.$T", ">$T $T $T", T="u32")
    form = isa.Form("add.ex.u32", row, {"ex": "ex", "T": "u32"})
    add = ir.Instr(form, [ir.Reg("%r", "u32"), ir.Imm(1), ir.Imm(2)], loc=ir.Loc("k.py", 7))
    with pytest.raises(PtxLoadError, match=r"k\.py:7: the simulator does not support add\.ex\.u32"):
        Program(ir.PtxModule("sm_90", [ir.Kernel("k", body=[add])]), Memory())


def kernel_for(form):
    """Each thread has a row of 64-bit slots, with one for each operand."""
    row, tid = ir.Reg("%row", "b64"), ir.Reg("%t", "b32")
    before = [
        ir.Instr.of("ld.param.u64", row, ir.Addr(ir.Symbol("rows"))),
        ir.Instr.of("mov.u32", tid, ir.Special("%tid.x")),
        ir.Instr.of("mad.wide.u32", row, tid, 8 * SLOTS, row),
    ]
    operands, after = [], []
    for position, spec in enumerate(form.operands):
        bits, slot = max(spec.type.bits, 8), ir.Addr(row, 8 * position)
        data = reg = ir.Reg(f"%x{position}", f"b{max(bits, 16) if spec.type == 'pred' else bits}")
        before.append(ir.Instr.of(f"ld.global.b{bits}", data, slot))
        if spec.type == "pred":
            reg = ir.Reg(f"%p{position}", "pred")
            before.append(ir.Instr.of("setp.lt.u16", reg, data, 128))
        if spec.writes:
            if spec.type == "pred":
                after.append(ir.Instr.of("selp.b16", data, 1, 0, reg))
            after.append(ir.Instr.of(f"st.global.b{bits}", slot, data))
        operands.append(ir.Imm(0xCA) if spec.literal else reg)
    body = [*before, ir.Instr(form, operands), *after]
    return ir.PtxModule("sm_90", [ir.Kernel("k", [ir.Param("rows", "u64")], body)])


def check_uniform_against_varying(form, seed=0):
    generator = np.random.default_rng(seed)
    rows = generator.integers(0, 2**64, (THREADS, SLOTS), np.uint64)
    rows[:3] = generator.choice(np.array(SPECIAL_BITS, np.uint64), (3, SLOTS))
    rows[3] %= 40
    module = kernel_for(form)
    (together,) = launch(module, rows, block=THREADS)
    for thread in range(5):
        (alone,) = launch(module, rows[thread])
        # Which NaN an f64 instruction passes on depends on the order in which the host takes them.
        if "f64" not in form.mnemonic or not np.isnan(alone.view(np.float64)[0]):
            assert alone.tolist() == together[thread].tolist(), (form, rows[thread])


def test_uniform_values_give_what_varying_ones_do():
    rows = [row for row in isa.ROWS if row.effect == isa.Effect.NONE]
    for row in rows:
        for form in sample_of(row, 3):
            plain = all(spec.kind == "value" and spec.type.bits <= 64 for spec in form.operands)
            if plain and not is_lowered(form):
                check_uniform_against_varying(form)
