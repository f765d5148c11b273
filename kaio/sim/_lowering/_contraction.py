"""Fuses products into sums where ptxas does, since an fma rounds only once.

`mul`, `add` and `sub` without a rounding modifier allow it. ptxas fuses a product if it stays in
its basic block, and if all that is done with it, perhaps after `mov` and `neg`, is to add it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attrs import Factory, define, evolve

from kaio.ir import Imm, Instr, Kernel, Label, Reg, Type
from kaio.ir._flow import jump_target
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

_FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")

#: A basic block as ptxas sees it: instructions by their positions in the body.
_Instructions = dict[int, Instr]


@define(eq=False)
class _Product:
    at: int
    mul: Instr
    uses: "list[_Use]" = Factory(list)
    fusable: bool = True


class _Term(NamedTuple):
    """A product, as a register holds it."""

    product: _Product
    negated: bool


class _Use(NamedTuple):
    """A product as an operand of the sum at some position."""

    at: int
    operand: int
    negated: bool


def contracted(kernel: Kernel) -> Kernel:
    """Return a kernel that has no calls, with an fma in place of each sum that ptxas would fuse."""
    body = kernel.body
    if not any(type(each) is Instr and _is_product(each) for each in body):
        return kernel
    blocks = list(_basic_blocks(body))
    escaping = {reg for block in blocks for reg in _read_first(block)}
    replaced: dict[int, list[Instr]] = {}
    for block in blocks:
        products = _fusable_products(_without_dead_code(block, escaping), escaping)
        # Of two products in one sum, the less used is fused, or else the first.
        for product in sorted(products, key=lambda each: (len(each.uses), each.uses[0])):
            if not any(use.at in replaced for use in product.uses):
                replaced[product.at] = _keeping_factors(product)
                replaced |= {use.at: _fused(block[use.at], use, product) for use in product.uses}
    statements = (replaced.get(at, [each]) for at, each in enumerate(body))
    return evolve(kernel, body=tuple(each for group in statements for each in group))


def _is_unrounded(instr: Instr, *opcodes: str) -> bool:
    form = instr.form
    return form.opcode in opcodes and "rnd" not in form.modifiers and form.modifiers["T"] in _FLOATS


def _is_product(instr: Instr) -> bool:
    return _is_unrounded(instr, "mul") and "sat" not in instr.form.modifiers and not instr.guard


def _is_alike(a: Instr, b: Instr) -> bool:
    return all(a.form.modifiers.get(slot) == b.form.modifiers.get(slot) for slot in ("T", "ftz"))


def _ends_block(instr: Instr) -> bool:
    """Whether ptxas ends a basic block here. It does at fences, but not at barriers.

    It also does at what it expands into code with jumps, such as an exact division.
    """
    form = instr.form
    if form.opcode in ("div", "rem", "rcp", "sqrt"):
        return not form.modifiers.keys() & {"approx", "full"} and form.modifiers["T"] != "u32"
    if form.opcode in ("fence", "membar") or form.mnemonic == "rsqrt.approx.f64":
        return True
    return bool(form.effect if instr.guard else form.effect & Effect.EXITS)


def _jumps(body: Sequence[Statement]) -> dict[int, str]:
    """Return by position the label of each jump that goes further than the next statement."""
    jumps = {at: label for at, each in enumerate(body) if (label := jump_target(each))}
    return {at: label for at, label in jumps.items() if Label(label) not in body[at + 1 : at + 2]}


def _basic_blocks(body: Sequence[Statement]) -> Iterator[_Instructions]:
    jumps = _jumps(body)
    targets = set(jumps.values())
    block: _Instructions = {}
    for at, each in enumerate(body):
        if type(each) is Instr:
            block[at] = each
            ends = at in jumps if each.form.opcode == "bra" else _ends_block(each)
        else:
            ends = type(each) is Label and each.name in targets
        if ends:
            yield block
            block = {}
    yield block


def _read_first(block: _Instructions) -> Iterator[Reg]:
    """Yield the registers that a block reads before it has surely written them."""
    written: set[Reg] = set()
    for instr in block.values():
        reads, writes = instr.registers()
        yield from (reg for reg in reads if reg not in written)
        written.update(() if instr.guard else writes)


def _without_dead_code(block: _Instructions, escaping: set[Reg]) -> _Instructions:
    """Drop unused results. `escaping` are the registers that may be read after the block."""
    needed: dict[Reg, bool] = {}
    kept = []
    for at, instr in reversed(block.items()):
        reads, writes = instr.registers()
        if not instr.form.removable or any(needed.get(reg, reg in escaping) for reg in writes):
            needed |= dict.fromkeys(() if instr.guard else writes, False)
            needed |= dict.fromkeys(reads, True)
            kept.append((at, instr))
    return dict(reversed(kept))


def _fusable_products(block: _Instructions, escaping: set[Reg]) -> list[_Product]:
    held: dict[Operand, _Term] = {}
    constants: set[Operand] = set()
    products = []
    for at, instr in block.items():
        reads, writes = instr.registers()
        terms, result = [held[reg] for reg in reads if reg in held], None
        # ptxas folds a product of constants, and so rounds it.
        is_constant = all(type(x) is Imm or x in constants for x in instr.operands[1:])
        if terms and _is_unrounded(instr, "add", "sub"):
            terms = _note_sum(at, instr, held)
        elif terms and _is_copy(instr, terms[0]):
            product, negated = terms.pop()
            result = _Term(product, negated != (instr.form.opcode == "neg"))
        elif _is_product(instr) and not is_constant:
            result = _Term(_Product(at, instr), negated=False)
            products.append(result.product)
        for reg in writes:
            if (overwritten := held.pop(reg, None)) and instr.guard:
                terms.append(overwritten)
            if result:
                held[reg] = result
        constants.difference_update(writes)
        if is_constant and instr.form.opcode == "mov" and not instr.guard:
            constants.update(writes)
        for term in terms:
            term.product.fusable = False
    for operand, term in held.items():
        term.product.fusable &= operand not in escaping
    return [product for product in products if product.fusable and product.uses]


def _note_sum(at: int, add: Instr, held: dict[Operand, _Term]) -> list[_Term]:
    """Note the products that a sum uses, and return those that can't be fused with it."""
    terms = {n: held[add.operands[n]] for n in (1, 2) if add.operands[n] in held}
    if len(terms) == 2 and terms[1].product is terms[2].product:
        return [terms[1]]
    for operand, (product, negated) in terms.items():
        product.uses.append(_Use(at, operand, negated))
    return [term for term in terms.values() if not _is_alike(term.product.mul, add)]


def _is_copy(instr: Instr, term: _Term) -> bool:
    if instr.guard or not all(type(operand) is Reg for operand in instr.operands):
        return False
    mul, mnemonic = term.product.mul, instr.form.mnemonic
    if mnemonic == "neg.ftz.f32":
        return _is_alike(instr, mul)
    # ptxas negates a bf16x2 with an arithmetic instruction, which it does not fuse across.
    negates = mnemonic == f"neg.{mul.form.modifiers['T']}" and mnemonic != "neg.bf16x2"
    return negates or instr.form.opcode == "mov"


def _register(product: _Product, role: str) -> Reg:
    type_ = Type(product.mul.form.modifiers["T"])
    held_as = type_ if type_ in (Type.f32, Type.f64) else Type(f"b{type_.bits}")
    return Reg(f"{role} of product {product.at}", held_as)


def _keeping_factors(product: _Product) -> list[Instr]:
    """Return the `mul`, after copies of its factors, which may be overwritten before the sum."""
    mul, kept = product.mul, (_register(product, "left"), _register(product, "right"))
    pairs = zip(kept, mul.operands[1:], strict=True)
    return [*(Instr(f"mov.{reg.type}", (reg, x), None, mul.loc) for reg, x in pairs), mul]


def _fused(add: Instr, use: _Use, product: _Product) -> list[Instr]:
    subtracts, steps = add.form.opcode == "sub", []

    def signed(source: Operand, role: str, negated: bool) -> Operand:
        if not negated:
            return source
        result = _register(product, f"negated {role}")
        steps.append(Instr(f"neg.{add.form.modifiers['T']}", (result, source), None, add.loc))
        return result

    subtracts_product = subtracts and use.operand == 2
    left = signed(_register(product, "left"), "left", use.negated != subtracts_product)
    addend = signed(add.operands[3 - use.operand], "addend", subtracts and not subtracts_product)
    operands = add.operands[0], left, _register(product, "right"), addend
    fma = f"fma.rn.{add.form.mnemonic.partition('.')[2]}"
    return [*steps, Instr(fma, operands, add.guard, add.loc)]
