"""The instructions that linking adds: faults, and the functions that a driver supplies."""

import sys
from collections import defaultdict
from weakref import WeakKeyDictionary

import numpy as np

from kaio._errors import KernelError
from kaio.ir import Addr, Instr, Reg, Type
from kaio.sim._memory import Memory, padded
from kaio.sim._semantics._driver._printf import Conversion, parse_format
from kaio.sim._semantics._registry import decode, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._operands import Site
from kaio.sim._values import Array, Value, pick, spread

#: The size of the `malloc` heap, which is a GPU's default.
HEAP_BYTES = 8 << 20
_ADDRESS, _LOADED = Reg("the address to read", Type.b64), Reg("what was read", Type.b64)


@handles("fault")
def _fault(site: Site) -> Step:
    message, sources = site.form.row.feature, [site.source(at) for at in range(len(site.operands))]

    def fail(group: Group) -> None:
        values = [int(spread(source(group), group.size)[0]) for source in sources]
        raise group.fault(KernelError, 0, message.format(*values))

    return fail


class _Loader:
    """Reads a call's arguments from memory with ordinary loads, so that they are checked."""

    def __init__(self, site: Site) -> None:
        operands, loc = (_LOADED, Addr(_ADDRESS)), site.instr.loc
        loads = {nbytes: Instr(f"ld.u{8 * nbytes}", operands, loc=loc) for nbytes in (1, 4, 8)}
        self._steps = {nbytes: decode(Site(load, site.layout)) for nbytes, load in loads.items()}

    def words(self, group: Group, positions: Array, addresses: Value, nbytes: int) -> Array:
        """`addresses` has an item for each of the group's lanes at `positions`."""
        some, step = Subgroup(group, positions), self._steps[nbytes]
        assert callable(step)
        some[_ADDRESS.name] = addresses
        step(some)
        return spread(some[_LOADED.name], len(positions))

    def strings(
        self, group: Group, positions: Array, addresses: Value, most: Array | None = None
    ) -> list[str]:
        """Read up to a zero or `most` bytes. Each character stands for a byte."""
        addresses = spread(addresses, len(positions))
        columns: list[Array] = []
        going = addresses != 0
        while (going := going if most is None else going & (most > len(columns))).any():
            column = np.zeros(len(positions), np.uint8)
            at = addresses[going] + np.uint64(len(columns))
            column[going] = self.words(group, positions[going], at, 1)
            columns.append(column)
            going = column != 0
        rows = np.array(columns, np.uint8).reshape(-1, len(positions)).T
        texts = (row.tobytes().rstrip(b"\0").decode("latin-1") for row in rows)
        return [text if at else "(null)" for text, at in zip(texts, addresses, strict=True)]


def _decoded(text: str) -> str:
    return text.encode("latin-1").decode(errors="replace")


@handles("vprintf")
def _print(site: Site) -> Step:
    loader, (write,), (formats, buffers) = _Loader(site), site.results(), site.scalar_sources()

    def run(group: Group) -> None:
        addresses = spread(formats(group), group.size)
        given, alike = addresses.nonzero()[0], defaultdict(list)
        if len(given):
            texts = loader.strings(group, given, addresses[given])
            for position, text in zip(given, texts, strict=True):
                alike[text].append(position)
        lines, counts = [""] * group.size, np.full(group.size, -1, np.int32)
        for text, members in alike.items():
            positions = np.array(members)
            buffer = pick(buffers(group), positions)
            rendered, counts[positions] = _render(loader, group, positions, text, buffer)
            for position, line in zip(members, rendered, strict=True):
                lines[position] = line
        sys.stdout.write(_decoded("".join(lines)))
        write(group, counts.view(np.uint32))

    return run


def _render(
    loader: _Loader, group: Group, positions: Array, text: str, buffer: Value
) -> tuple[list[str], int]:
    """Return what each of some lanes prints with one format, and how many arguments that takes."""
    columns, offset, count = [], 0, 0
    for part in parse_format(text):
        if not isinstance(part, Conversion):
            columns.append([part] * len(positions))
            continue
        words = []
        for nbytes in part.sizes():
            offset += -offset % nbytes
            words.append(loader.words(group, positions, buffer + np.uint64(offset), nbytes))
            offset, count = offset + nbytes, count + 1
        stars = [row[:-1] for row in np.array(words).T.tolist()]
        values = words[-1].tolist()
        if part.letter == "s":
            precisions = [part.limits(each)[1] for each in stars]
            most = np.array([sys.maxsize if each is None else each for each in precisions])
            values = loader.strings(group, positions, words[-1], most)
        columns.append(list(map(part.render, stars, values)))
    return ["".join(row) for row in zip(*columns, strict=True)], count


@handles("__assertfail")
def _fail_assertion(site: Site) -> Step:
    loader, sources = _Loader(site), [site.source(at) for at in range(4)]

    def fail(group: Group) -> None:
        first = np.zeros(1, int)
        test, file, line, function = (pick(source(group), first) for source in sources)
        test, file, function = (
            _decoded(loader.strings(group, first, each)[0]) for each in (test, file, function)
        )
        place = f"{file}:{spread(line, 1)[0]}"
        raise group.fault(KernelError, 0, f"the assertion `{test}` failed at {place} in {function}")

    return fail


class _Heap:
    """What the kernels of one device have allocated. It outlives their modules."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}
        self.used = 0


_heaps: WeakKeyDictionary[Memory, _Heap] = WeakKeyDictionary()


@handles("malloc")
def _allocate(site: Site) -> Step:
    (write,), size = site.results(), site.source(1)

    def allocate(group: Group) -> None:
        memory = group.wave.launch.memory
        heap, addresses = _heaps.setdefault(memory, _Heap()), np.zeros(group.size, np.uint64)
        for position, nbytes in enumerate(spread(size(group), group.size).tolist()):
            if heap.used + (taken := padded(nbytes or 1)) <= HEAP_BYTES:
                address = addresses[position] = memory.allocate(nbytes)
                heap.sizes[address] = taken
                heap.used += taken
                group.wave.note_change()
        write(group, addresses)

    return allocate


@handles("free")
def _free(site: Site) -> Step:
    pointer = site.source(0)

    def free(group: Group) -> None:
        memory = group.wave.launch.memory
        heap = _heaps.setdefault(memory, _Heap())
        for position, address in enumerate(spread(pointer(group), group.size).tolist()):
            if address in heap.sizes:
                heap.used -= heap.sizes.pop(address)
                memory.free(address)
                group.wave.note_change()
            elif address:
                problem = "which malloc did not return, or which has been freed"
                raise group.fault(
                    KernelError, position, f"free of {memory.describe(address)}, {problem}"
                )

    return free
