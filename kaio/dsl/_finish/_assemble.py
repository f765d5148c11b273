"""Makes a module of what a trace emitted, with the decisions that need the whole kernel.

The passes that few kernels need are imported on first use, to keep start-up short.
"""

import inspect
from collections.abc import Sequence
from types import FunctionType

import attrs

from kaio import ir
from kaio._types._signature import (
    VECTOR_BYTES,
    ArraySpec,
    Signature,
    Spec,
    StructSpec,
    field_path,
    leaves,
)
from kaio.dsl._core._builder import Builder, flatten
from kaio.dsl._core._refusal import DoesNotFit
from kaio.dsl._finish._addresses import with_addresses_lowered
from kaio.dsl._finish._integer_passes import improve_integers
from kaio.dsl._finish._integer_passes._copies import without_repeated_loads
from kaio.dsl._finish._loop_passes import improve_loops
from kaio.dsl._finish._naming import with_readable_names
from kaio.dsl._finish._ptxas_faults import avoid_ptxas_faults
from kaio.dsl._finish._queries import (
    can_wait_for_exited_warp,
    instructions,
    is_a,
    register_inputs,
    sources,
)
from kaio.dsl._finish._variant_passes._diamonds import with_arms_merged
from kaio.dsl._finish._variant_passes._early_loads import with_early_loads
from kaio.dsl._finish._variant_passes._extremes import with_extremes_shortened
from kaio.dsl._finish._variant_passes._float_choices import with_native_choices
from kaio.dsl._finish._variant_passes._vectors import with_vectors
from kaio.dsl._finish._variant_passes._whole_floats import with_whole_floats
from kaio.dsl._memory._allocate import RESERVED_SHARED, dynamic_shared_variable
from kaio.dsl._scalar._reports import emit_fault_handlers, hidden_pointer
from kaio.ir import isa
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement, alignment, place
from kaio.ir._operands import registers
from kaio.ir._queries import symbols_used

#: A load that has no other modifiers than these can use the read-only cache.
_PLAIN_MODIFIERS = {"space", "vec", "T"}


def assemble(
    code: Builder,
    function: FunctionType,
    python: inspect.Signature,
    name: str,
    params: list[ir.Param],
    arguments: Sequence[tuple[str, Spec]],
) -> ir.PtxModule:
    if code.options.cluster and code.target.sm < 90:
        raise DoesNotFit(f"cluster= needs sm_90 or later, and the target is {code.target}")
    if code.has_guarded_collective:
        from kaio.dsl._finish._divergence import check_divergent_collectives

        check_divergent_collectives(code)
    emit_fault_handlers(code)
    if code.sites:
        hidden_pointer("log")
    maps = code.setup.finish() if code.setup else {}
    body = list(flatten([code.prologue, code.body, code.cold]))
    code.vectorised |= _row_lengths_behind(code, body, list(code.multiples))
    body = clean_up(body)
    if code.setup:
        from kaio.dsl._finish._refill_fences import with_refill_fences

        body = with_refill_fences(body, code.setup)
    if code.options.sizes:
        body = with_vectors(code, body)
    aligned = _arrays_needing_alignment(code, body)
    body, divisors = improve_integers(code, body, params)
    arrays = {p for each in arguments for p, spec in leaves(*each) if isinstance(spec, ArraySpec)}
    written, read_only = _use_read_only_cache(code, body, arrays)
    if code.options.sizes:
        body = with_whole_floats(code, without_repeated_loads(code, body))
        body = with_early_loads(with_arms_merged(code, body))
    elif code.options.gradient:
        body = with_early_loads(body)
    body = improve_loops(code, body)
    if code.options.sizes:
        body = with_native_choices(code, with_extremes_shortened(code, body))
    body = avoid_ptxas_faults(code, with_addresses_lowered(code, body))
    if any(site.kind != "print" for site in code.sites):
        from kaio.dsl._finish._waits import with_waits_ended_by_faults

        body = with_waits_ended_by_faults(code, body)
    has_variables = code.variables or code.dynamic_shared
    used = symbols_used(ir.Kernel(name, body=body)) if has_variables else set()
    variables, reserved = _place_shared(code, body, used)
    hidden = [kind for kind in ("log", "grid") if kind in code.hidden_params]
    hidden = [kind for kind in hidden if kind != "log" or code.sites]
    signature = Signature(
        python,
        tuple((path, _with_needed_alignment(aligned, path, spec)) for path, spec in arguments),
        frozenset(written),
        frozenset(read_only | code.read_only & arrays),
        reserved,
        tuple(code.sites),
        "grid" in hidden,
        tuple(code.declared),
        tuple(maps),
        bool(code.options.cluster)
        or any(is_a(each, "wgmma.mma_async") or can_wait_for_exited_warp(each) for each in body),
        code.options.sizes,
        tuple(divisors),
        code.options.fixed_sizes,
        code.fragment_notes,
    )
    inside = [v for v in variables if v.space != "global" and not v.extern]
    kernel = ir.Kernel(
        name,
        [
            *params,
            *maps.values(),
            *(param for pair in divisors.values() for param in pair),
            *(code.hidden_params[kind] for kind in hidden),
        ],
        with_readable_names(code, body),
        inside,
        required_block=code.options.block,
        min_blocks=code.options.min_blocks,
        max_registers=code.entry_registers,
        required_cluster=code.options.cluster,
        interface=signature,
        loc=ir.Loc(function.__code__.co_filename, function.__code__.co_firstlineno),
    )
    return ir.PtxModule(code.target, [kernel], [v for v in variables if v not in inside])


def _use_read_only_cache(
    code: Builder, body: list[Statement], arguments: set[str]
) -> tuple[set[str], set[str]]:
    """Mark the loads that no store can affect. Return the arguments written, and those so read."""
    touches = [
        (at, *code.accesses[id(each)]) for at, each in enumerate(body) if id(each) in code.accesses
    ]
    written: set[str] = set()
    volatile: set[str] = set()
    for _, instr, roots in touches:
        written |= roots if isa.Effect.WRITES in instr.form.effect else set()
        volatile |= set() if instr.form.removable else roots
    # What a kernel acquires may have been written by another kernel or by the host as it runs.
    if any(map(_is_memory_fence, body)) or any(
        instr.form.modifiers.get("order") in ("acquire", "acq_rel") for _, instr, _ in touches
    ):
        volatile |= arguments
    read_only: set[str] = set()
    for at, instr, roots in touches:
        is_plain = instr.form.space == "global" and instr.form.modifiers.keys() <= _PLAIN_MODIFIERS
        if is_plain and not roots & volatile and not (code.options.overlap and roots & arguments):
            form = instr.form.mnemonic.replace("ld.global", "ld.global.nc")
            body[at] = cached = ir.Instr(form, instr.operands, instr.guard, instr.loc)
            code.accesses[id(cached)] = cached, roots
            read_only |= roots
    return written & arguments, read_only & arguments


def _is_memory_fence(statement: Statement) -> bool:
    return is_a(statement, "fence") and "mbarrier_init" not in statement.form.modifiers


def _place_shared(
    code: Builder, body: list[Statement], used: set[str]
) -> tuple[list[ir.Variable], int]:
    """Move the shared arrays into dynamic shared memory if they are too large to be static."""
    variables = [variable for variable in code.variables if variable.name in used]
    shared = [variable for variable in variables if variable.space == "shared"]
    last = shared[-1].loc if shared else None
    # The most aligned come first, which wastes no room between them.
    variables = sorted(variables, key=lambda variable: -alignment(variable))
    shared = [variable for variable in variables if variable.space == "shared"]
    offsets, total = place(shared)
    if total > code.target.max_shared:
        raise DoesNotFit(
            f"the shared arrays take {total} bytes, and a block of {code.target} has "
            f"{code.target.max_shared}\nThe last of them is declared at {last}."
        )
    if total <= code.target.max_static_shared and code.dynamic_shared is None:
        return variables, 0
    dynamic = dynamic_shared_variable()
    if total <= code.target.max_static_shared:
        offsets, total = {}, 0
    else:
        dynamic = attrs.evolve(dynamic, align=alignment(shared[0]))
    reserved = total + -total % VECTOR_BYTES
    moved: dict[object, ir.Symbol | ir.Imm] = {
        ir.Symbol(name): ir.Symbol(dynamic.name, offset) for name, offset in offsets.items()
    }
    moved |= {
        RESERVED_SHARED: ir.Imm(reserved),
        ir.Symbol(dynamic.name): ir.Symbol(dynamic.name, reserved),
    }
    for at, each in enumerate(body):
        if type(each) is ir.Instr and each.form.opcode == "mov" and each.operands[1] in moved:
            body[at] = attrs.evolve(each, operands=(each.operands[0], moved[each.operands[1]]))
    starts = {**offsets, dynamic.name: reserved}
    code.declared = [
        array._replace(variable=dynamic.name, start=starts[array.variable])
        if array.variable in starts
        else array
        for array in code.declared
    ]
    kept = [variable for variable in variables if variable.name not in offsets]
    return kept + [dynamic] * (bool(offsets) or dynamic.name in used), reserved


def _arrays_needing_alignment(code: Builder, body: list[Statement]) -> set[str]:
    """Return the arrays whose alignment a vector access relies on.

    Besides its own, that is any array whose row length its address is computed from.
    """
    addresses: list[ir.Reg] = []
    for each in body if code.vectorised and code.row_lengths else ():
        if id(each) in code.accesses and code.accesses[id(each)][1] & code.vectorised:
            operands = each.operands if type(each) is ir.Instr else ()
            addresses += [r for o in operands if type(o) is ir.Addr for r in registers(o)]
    return code.vectorised | _row_lengths_behind(code, body, addresses)


def _row_lengths_behind(code: Builder, body: list[Statement], regs: list[ir.Reg]) -> set[str]:
    """Return the arrays whose row lengths these registers are computed from."""
    if not regs or not code.row_lengths:
        return set()
    # Loads are left out, since nothing is known about the alignment of a loaded number.
    arithmetic = (each for each in instructions(body).values() if id(each) not in code.accesses)
    found = sources(register_inputs(arithmetic), regs)
    return {array for reg, array in code.row_lengths.items() if reg in found}


def _with_needed_alignment(aligned: set[str], path: str, spec: Spec) -> Spec:
    if isinstance(spec, StructSpec):
        fields = (
            (n, _with_needed_alignment(aligned, field_path(path, n), s)) for n, s in spec.fields
        )
        return spec._replace(fields=tuple(fields))
    if isinstance(spec, ArraySpec) and path not in aligned:
        return spec._replace(aligned=False)
    return spec
