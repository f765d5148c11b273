"""Replaces a traced kernel with its backward."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kaio import ir
from kaio._types._dtypes import i64, scalar_type
from kaio.dsl._core._builder import Builder, flatten
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._finish._divergence import divergence
from kaio.dsl._finish._queries import is_a, jump_target
from kaio.dsl._gradients._adjoints import Adjoints
from kaio.dsl._gradients._dependence import Dependence, Node, refusal
from kaio.dsl._gradients._leaving import check_leaving
from kaio.dsl._gradients._regions import Item, Loop, instrs_in, is_barrier, nest
from kaio.dsl._gradients._reverse import Reverser
from kaio.dsl._gradients._rules import wide_type
from kaio.dsl._gradients._sums import Sums
from kaio.dsl._gradients._twins import Twin, clear, declared_twins
from kaio.dsl._gradients._writer import Writer, gradient_type, literal, negated
from kaio.dsl._scalar._promote import describe, typed
from kaio.ir._nodes import Statement
from kaio.ir.isa import Effect

#: The instructions with effects that can be replayed or left out.
_ORDINARY = ("ld", "st", "atom", "bar", "bra", "ret", "fence", "membar", "nanosleep", "prefetch")
_ORDINARY_IN_WARPS = ("shfl", "vote", "match", "redux", "elect", "activemask")


def argument_twins(code: Builder, gradients: Sequence[Any]) -> dict[str, Twin]:
    """Pair the array arguments with the arrays for their gradients."""
    assert code.options.gradient
    arrays: dict[str, Any] = {each.name: each for each in code.arguments}  # type: ignore[attr-defined]
    paths, twins = (*code.options.gradient.inputs, *code.options.gradient.outputs), {}
    for path, twin in zip(paths, gradients, strict=True):
        array = arrays.get(path)
        if array is None or not array.dtype.is_float or array.dtype.bits < 16:
            raise Refusal(
                f"{path} can have no gradient, since it is no array of f16, bf16, f32 or f64"
            )
        is_narrow = array.dtype.bits == 16 and getattr(twin, "dtype", None) is array.dtype
        dtype = scalar_type(array.dtype) if is_narrow else wide_type(array.dtype)
        if getattr(twin, "dtype", None) is not dtype or not (
            array.is_contiguous and twin.is_contiguous
        ):
            raise Refusal(
                f"{path} and its gradient must be contiguous, and that of {dtype}, not "
                f"{describe(twin)}"
            )
        nbytes = typed(array.size * array.dtype.itemsize, i64).register
        scale, narrow = dtype.itemsize // array.dtype.itemsize, str(dtype) * is_narrow
        twins[path] = Twin(array.base.register, nbytes, twin.base.register, scale, narrow)
    return twins


def _is_fault(statement: Statement) -> bool:
    return is_a(statement, "bra") and jump_target(statement).startswith(("$fault", "$report"))


def _with_detours(code: Builder) -> Iterator[Statement]:
    """Yield the body, with each out-of-line branch for rare arguments put where it is taken."""
    asides = ([*flatten(each)] for each in code.cold if isinstance(each, list))
    detours = {each[0].name: each[1:] for each in asides if each and type(each[0]) is ir.Label}
    for each in flatten(code.body):
        if type(each) is ir.Instr and is_a(each, "bra") and jump_target(each) in detours:
            *rare, back = detours[jump_target(each)]
            assert each.guard and type(back) is ir.Instr
            yield ir.Instr.of("bra", *back.operands, guard=negated(each.guard), loc=each.loc)
            yield from rare
        else:
            yield each


def derive(code: Builder, twins: dict[str, Twin], names: Sequence[str]) -> None:
    """`names` are the paths of the gradients' own arrays, in the order of the `twins`."""
    wanted = code.options.gradient
    assert wanted and code.options.block
    code.records_links = code.has_guarded_collective = False
    # The forward launch has reported any fault, and has printed.
    body = [each for each in _with_detours(code) if not _is_fault(each)]
    code.sites.clear()
    code.cold.clear()
    items, threads = nest(body), math.prod(code.options.block)
    instrs = list(instrs_in(items))
    before = [each for each in flatten(code.prologue) if type(each) is ir.Instr]
    dependence = Dependence(code, instrs, [*before, *instrs])
    written = _check_effects(instrs, dependence, wanted.outputs)
    active = dependence.between(wanted.inputs, wanted.outputs)
    everything = [*before, *body]
    check_leaving(code, everything, active, dependence)
    out = Writer(code)
    own = declared_twins(out, dependence, instrs, active)
    live = {path: each for path, each in twins.items() if path in active}
    adjoints = Adjoints(out, dependence, active, own | live, instrs)
    adjoints.lasting = {
        reg: code.register(gradient_type(reg)) for reg in _shared_by_blocks(code, items, active)
    }
    _find_private(code, items, dependence, adjoints, live)
    # A store takes its element's gradient so far, so additions to that can't wait.
    unwritten = {path: each for path, each in live.items() if path not in written}
    adjoints.sums = sums = Sums(out, dependence, unwritten, before, items, adjoints.private)
    for path in live.keys() - sums.stored - adjoints.written_once:
        if live[path].narrow:
            raise Refusal(f"the gradient of {path} is added up in memory, so it must be of f32")
    parted = (everything[at] for at in divergence(code, everything, "block").parted)
    divergent = {each.name if type(each) is ir.Label else id(each) for each in parted}
    if wanted.fills_inputs and not sums.stored.issuperset(wanted.inputs):
        raise Refusal("a gradient that is added up in memory must start as zeros")
    reverser = Reverser(out, dependence, adjoints, written, divergent, threads)
    reverser.there_and_back(items)
    # A thread that skips a barrier would wait at the end for those that wait for it there.
    meetings = (each for each in instrs if each.form.scope != "thread" or is_barrier(each))
    sums.finish(threads if divergent.isdisjoint(map(id, meetings)) else None)
    out.emit("ret")
    lines, out.lines, out.loc = out.lines, [], None
    for reg in (*adjoints.lasting.values(), *sums.totals):
        out.assign(reg, literal(0, reg.type))
    clear(out, [*(each.own.name for each in own.values()), *reverser.copied], threads)  # type: ignore[union-attr]
    code.body[:] = [*out.lines, *lines]
    _note_accesses(
        code, lines, {twin.own: name for twin, name in zip(twins.values(), names, strict=True)}
    )


def _check_effects(
    instrs: Sequence[ir.Instr], dependence: Dependence, outputs: Sequence[str]
) -> set[str]:
    """Refuse what can't be replayed. Return the array arguments that are written."""
    written = set[str]()
    for instr in instrs:
        form = instr.form
        is_ordinary = form.opcode.partition(".")[0] in (*_ORDINARY, *_ORDINARY_IN_WARPS)
        if form.effect is not Effect.NONE and (
            not is_ordinary
            or "cluster" in form.mnemonic.replace("atom.relaxed.cluster", "")
            or "arrive" in form.mnemonic
        ):
            raise refusal(
                instr,
                f"no backward can be derived through `{form.mnemonic}`\nWrite this with fragments "
                "or with plain loads and stores, or write the backward by hand.",
            )
        if form.space == "global" and Effect.WRITES in form.effect:
            roots = dependence.roots(instr)
            written |= roots
            if not roots.isdisjoint(outputs) and not dependence.access(instr):
                raise refusal(
                    instr,
                    "a gradient can't pass through an atomic other than an addition\n"
                    "Write the backward by hand.",
                )
    return written


def _shared_by_blocks(code: Builder, items: Sequence[Item], active: set[Node]) -> list[ir.Reg]:
    """Return the active registers that are not set and used within one run of straight code."""
    blocks, numbers = defaultdict[ir.Reg, set[int]](set), itertools.count()

    def visit(region: Sequence[Item]) -> None:
        block = next(numbers)
        for item in region:
            if type(item) is Loop:
                visit(item.items)
            elif type(item) is ir.Instr:
                reads, writes = item.registers()
                link = code.links.get(id(item), (None, ()))[1]
                linked = [x for x, _ in getattr(link, "terms", ())] + [
                    getattr(link, "operand", None)
                ]
                for reg in (*reads, *linked, *writes):
                    if reg in active:
                        blocks[reg].add(block)
            if type(item) is not ir.Instr or item.form.opcode in ("bra", "ret"):
                block = next(numbers)

    visit(items)
    return [reg for reg, found in blocks.items() if len(found) > 1]


def _find_private(
    code: Builder,
    items: Sequence[Item],
    dependence: Dependence,
    adjoints: Adjoints,
    twins: dict[str, Twin],
) -> None:
    """Find the arrays in which each thread touches only its own row, which need no atomics."""
    assert code.options.gradient
    straight = {id(each) for each in items}
    for path in twins if code.options.gradient.is_flat else ():
        touches = [each for each in instrs_in(items) if path in dependence.roots(each)]
        if all(id(each) in code.own_rows for each in touches):
            adjoints.private.add(path)
            accesses = [dependence.access(each) for each in touches if id(each) in straight]
            stores = [each for each in accesses if each and each.kind == "st"]
            ranges = sorted((e.address.offset, e.itemsize * len(e.values)) for e in stores)
            are_apart = all(a + size <= b for (a, size), (b, _) in itertools.pairwise(ranges))
            if (
                len(stores) == len(touches)
                and len({e.address.base for e in stores}) == 1
                and are_apart
            ):
                adjoints.written_once.add(path)


def _note_accesses(code: Builder, lines: Sequence[Statement], names: dict[Any, str]) -> None:
    """Tell the launch which of the gradients' arrays the new instructions touch."""
    behind: defaultdict[Any, frozenset[str]] = defaultdict(
        frozenset, {r: frozenset([n]) for r, n in names.items()}
    )
    for instr in (each for each in lines if type(each) is ir.Instr):
        reads, writes = instr.registers()
        found = frozenset().union(*(behind[each] for each in reads))
        if instr.form.space == "global" and found:
            code.accesses[id(instr)] = instr, found
        elif found and instr.form.opcode in ("add", "mad", "selp"):
            behind[writes[0]] = found
