"""Makes a failing program smaller, with edits that keep Python's and kaio's meanings the same."""

import ast
import time
from collections.abc import Callable, Iterator

from tests.fuzz.programs import Program
from tests.fuzz.sorts import NUMPY
from tests.fuzz.spelling import is_only_for_oracle


def _edits(tree: ast.AST) -> Iterator[tuple[list, int, list]]:
    """Yield lists of nodes, each with a position and what might stand there instead."""
    for node in ast.walk(tree):
        for field in ("body", "orelse"):
            block = getattr(node, field, None)
            for at in reversed(range(len(block) if isinstance(block, list) else 0)):
                statement = block[at]
                if not _must_stay(statement):
                    yield block, at, [] if len(block) > 1 or field == "orelse" else [ast.Pass()]
                if isinstance(statement, ast.If | ast.For):
                    yield block, at, statement.body
        is_conversion = isinstance(node, ast.Call) and getattr(node.func, "id", "") in NUMPY
        if is_conversion and not isinstance(node.args[0], ast.Constant):
            yield node.args, 0, [ast.Constant(1)]


def _must_stay(statement: ast.stmt) -> bool:
    """Whether a loop's end or a variable's type depends on it, or shared memory's order."""
    if is_only_for_oracle(statement) or ast.unparse(statement) == "kaio.barrier()":
        return True
    match statement:
        case ast.AugAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
            return name[0] in "nk"
        case ast.If(test=ast.Compare(left=ast.Name(name)), body=[ast.Break()]):
            return name[0] == "n"
    return isinstance(statement, ast.Break | ast.Nonlocal)


def shrink(program: Program, still_fails: Callable[[Program], bool], seconds: float) -> Program:
    deadline, tree = time.monotonic() + seconds, ast.parse(program.source)
    position, progressed = 0, False
    while time.monotonic() < deadline:
        edits = list(_edits(tree))
        if position >= len(edits):
            if not progressed:
                break
            position, progressed = 0, False
            continue
        nodes, at, replacement = edits[position]
        before = nodes[:]
        nodes[at : at + 1] = replacement
        candidate = program._replace(source=ast.unparse(tree))
        if candidate.source != program.source and _is_valid(candidate) and still_fails(candidate):
            program, progressed = candidate, True
        else:
            nodes[:] = before
            position += 1
    return program


def _is_valid(program: Program) -> bool:
    try:
        compile(program.source, "<candidate>", "exec")
    except SyntaxError:
        return False
    return "def kernel" in program.source
