"""Generates the fast launch path for calls like one that the general path has accepted.

A wrapper is straight-line code that checks every argument against that call's, packs them and
launches. It reports no errors: on any difference it falls back to the general path.
"""

import builtins
import functools
import struct
import sys
from collections.abc import Callable, Collection
from types import CodeType, FunctionType
from typing import Any

from kaio._types._signature import TENSOR_MAP_BYTES, ArraySpec
from kaio._types._sizes import SMALL, SizeClasses
from kaio.runtime._arrays._adapters import adapter_of
from kaio.runtime._arrays._checks import ArrayChecks
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._arrays._source import Source
from kaio.runtime._backends._backend import Dim3, Start
from kaio.runtime._launch._config import Setup
from kaio.runtime._launch._executable import Executable, Wrapper
from kaio.runtime._queue._dispatch import Foreign
from kaio.runtime._queue._untraced import Cover

_CACHED_TEXTS = 256
_NO_SHORTCUT: tuple[str, dict[str, Any]] = "False", {}

# For these, `struct` rounds and checks ranges exactly as the general path does.
INTEGER_CODES = {"i8": "b", "i16": "h", "i32": "i", "i64": "q"}
INTEGER_CODES |= {"u8": "B", "u16": "H", "u32": "I", "u64": "Q"}
FLOAT_CODES = {"f16": "e", "f32": "f", "f64": "d"}

# `unordered` is true if all the arrays' work is on the launch's stream. The launch then skips the
# dispatcher. The `while` loop runs once, so that a failed check can `break` to the fallback.
_TEMPLATE = """\
def wrapper(grid, fallback):
    {prologue}
    def launcher(*args, **kwargs):
        while not kwargs:
            try:
                if cover.is_open and "torch._dynamo" in modules and cover.must_fall_back(): break
                {checks}
            except Exception:
                break
            {effects}
            if not ({unordered}):
                submit(grid, {params}, [{accesses}], [{foreign}])
            {launch}
            return
        return fallback(*args, **kwargs)
    return launcher
"""

_LAUNCH = ["else:", "    start(grid, {stream}, {params})"]

# The context was current when the wrapper was made. If it no longer is, the driver refuses the
# function as another context's, and `start` switches to the right one.
_DIRECT_LAUNCH = [
    "elif launch():",
    "    start(grid, {stream}, {params})",
    "spare.append(record)",
]


class WrapperWriter:
    """Collects the checks and the parameters of a wrapper, and then compiles it."""

    def __init__(self, written: Collection[str], maybe_written: Collection[str] = ()) -> None:
        """`written` has the paths of written arrays, and `maybe_written` those that are guesses."""
        self.source = Source()
        self.arrays = ArrayChecks(self.source, written, maybe_written)
        #: The struct code and the expression of each PTX parameter.
        self.parameters: list[tuple[str, str]] = []
        #: The size classes that the code is for, if it has other variants.
        self.sizes: SizeClasses | None = None
        #: The expressions for each array's parameters.
        self._words: dict[str, list[str]] = {}

    def add_array(self, name: str, array: ArrayDescriptor, assumed: ArraySpec) -> list[str]:
        """Check an array, and return expressions for its address, its sizes and its strides."""
        self.source.identities += [array.spec, array.layout.is_small, array.device]
        words = adapter_of(array.value).check(self.arrays, name, array, assumed)
        self._words[array.path] = words
        return words

    def finish(
        self, setup: Setup, executable: Executable, start: Start, is_current: Callable[[], bool]
    ) -> Wrapper:
        source, arrays, direct = self.source, self.arrays, executable.direct(setup)
        quick, names = getattr(is_current, "shortcut", _NO_SHORTCUT)
        source.require(f"{quick} or is_current()")
        for path, encode in executable.tensor_maps:
            made = source.let(f"{source.refer(encode)}({', '.join(self._words[path])})")
            self.parameters.append((f"{TENSOR_MAP_BYTES}s", made))
        if (table := executable.reciprocals) is not None:
            inputs = ", ".join(self.parameters[at][1] for at in table.inputs)
            numbers = source.unpack(f"{source.refer(table)}[{inputs},]", len(table.codes))
            self.parameters += zip(table.codes, numbers, strict=True)
        prologue = ["head = make_head(grid)"] if direct else []
        if self.sizes:
            is_other = f"grid[0] {'>' if self.sizes.grid else '<='} {SMALL // setup.block[0]}"
            prologue.insert(0, f"if {is_other}: return fallback")
        stream, unordered = self._stream(setup, executable)
        layout = self._layout(executable, direct.header if direct else "<")
        values = ", ".join(value for _, value in self.parameters)
        if direct:
            # If no parameter buffer is free, `pop` raises and the general path allocates one.
            source.lines.append("memory, launch, _ = record = spare.pop()")
            fields = ", ".join(["head", stream, *map(str, direct.tail), values])
            source.lines.append(f"pack_into(memory, 0, {fields})")
            params = f"bytes(memory[{struct.calcsize(direct.header)}:])"
        else:
            params = source.let(f"pack({values})")
        launch = ("\n" + " " * 12).join(_DIRECT_LAUNCH if direct else _LAUNCH)
        text = _TEMPLATE.format(
            prologue="\n    ".join(prologue),
            checks=("\n" + " " * 16).join(source.lines),
            effects="; ".join(arrays.effects),
            unordered=unordered,
            params=params,
            accesses=", ".join(arrays.accesses),
            foreign=", ".join(arrays.foreign),
            launch=launch.format(stream=stream, params=params),
        )
        key = text, layout, setup, *source.identities
        if (wrapper := executable.wrappers.get(key)) is not None:
            return wrapper

        code = Foreign(executable, None)

        def submit(grid: Dim3, params: bytes, accesses: Any, foreign: Any) -> None:
            foreign.append(code)
            executable.submit(lambda on: start(grid, on, params), setup.stream, accesses, foreign)

        packer = struct.Struct(layout)
        names = {**names, **source.globals, **(direct._asdict() if direct else {})}
        names.update(__builtins__=vars(builtins), pack=packer.pack, pack_into=packer.pack_into)
        names.update(
            start=start,
            submit=submit,
            is_current=is_current,
            cover=Cover(),
            modules=sys.modules,
        )
        wrapper = executable.wrappers[key] = FunctionType(_copy(_compile(text)), names)
        return wrapper

    def _stream(self, setup: Setup, executable: Executable) -> tuple[str, str]:
        """Return expressions for the stream, and for whether the launch can skip the dispatcher."""
        source, arrays = self.source, self.arrays
        streams = [*([] if setup.stream is None else [str(setup.stream)]), *arrays.streams.values()]
        stream, *others = streams or ["0"]
        tests = [f"{source.refer(executable.device._dispatcher.scope.get)}() is None"]
        tests += [f"{other} == {stream}" for other in others]
        busy = arrays.busy
        if executable.variables is not None:
            busy = [*busy, f"{source.refer(executable.variables)}.uses"]
        if busy:
            tests.append(f"not ({' or '.join([stream, *busy])})")
        backend = executable.device._backend
        if backend.ordinal is not None:
            # If torch or CuPy is capturing a graph, the dispatcher must send the launch there, and
            # keep its arrays and code alive for the graph.
            queries, query = source.refer(backend.capture_queries), source.name()

            def capturing(stream: str) -> str:
                return f"(({query} := {queries}[{stream}])[0]() or {query}[1])"

            if (
                streams
                and not busy
                and [*arrays.streams] == ["torch"]
                and executable.graphs is None
            ):
                dispatcher, entry = executable.device._dispatcher, source.refer(executable.entry)
                pinned, pin = source.refer(dispatcher.pinned), source.refer(dispatcher.pin)
                is_pinned = f"{entry} in {pinned} or {pin}({entry})"
                tests.append(f"(not {stream} or {is_pinned} or not {capturing(stream)})")
            elif streams and not busy:
                tests.append(f"not ({stream} and {capturing(stream)})")
            for read in arrays.other_streams(backend.ordinal):
                other = source.name()
                matters = " or ".join([*arrays.used_externally, capturing(other)])
                tests.append(f"not (({other} := {read}) and {other} != {stream} and ({matters}))")
        return stream, "False" if arrays.keeps else " and ".join(tests)

    def _layout(self, executable: Executable, layout: str) -> str:
        end = 0
        for offset, (code, _) in zip(executable.offsets, self.parameters, strict=True):
            layout += f"{offset - end}x{code}"
            end = offset + struct.calcsize(f"<{code}")
        return f"{layout}{executable.nbytes - end}x"


@functools.lru_cache(_CACHED_TEXTS)
def _compile(text: str) -> CodeType:
    module = compile(text, "<kaio launch wrapper>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def _copy(code: CodeType) -> CodeType:
    """Copy code for one wrapper. CPython specialises code for its globals, which differ."""
    constants = [_copy(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return code.replace(co_consts=tuple(constants))
