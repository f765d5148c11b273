"""Checks the structure of a cubin or a fatbin. The driver gets no size, and trusts the data."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from kaio._errors import PtxLoadError

ELF_MAGIC = b"\x7fELF"
FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)

_CUDA_MACHINE = 190
_SYMBOL_TABLE, _STRING_TABLE, _NOTES, _NO_BITS = 2, 3, 7, 8
_EXECUTABLE = 4
_RELOCATION_TABLES = (4, 9)
#: Section types with no bytes in the file: global, local and shared memory in unlinked code.
_CUDA_NO_BITS = (0x70000007, 0x70000009, 0x7000000A, 0x70000015)
#: Section types whose `info` is the index of another section. In others it may be a symbol's.
_TIED_TO_A_SECTION = (1, _NOTES, _NO_BITS, *_RELOCATION_TABLES, 0x70000000)
_OBJECT_SYMBOLS = (1, 13)
_FIRST_SPECIAL_SECTION = 0xFF00
_FATBIN_PTX, _FATBIN_ELF = 1, 2
_LZ4, _ZSTD, _SCRAMBLED = 0x2000, 0x8000, 0x10000
#: The largest size that LZ4 supports.
_LARGEST_UNPACKED = 2**31 - 1
_FATBIN_ENTRY_BYTES = 64


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Reader:
    def __init__(self, data: bytes, kind: str) -> None:
        self.data = data
        self._kind = kind

    def damaged(self, problem: str) -> PtxLoadError:
        return PtxLoadError(f"this {self._kind} is damaged: {problem}")

    def part(self, what: str, offset: int, size: int) -> bytes:
        if offset + size > len(self.data):
            raise PtxLoadError(
                f"this {self._kind} is truncated or damaged: it has {len(self.data)} bytes, and "
                f"{what} would end at {offset + size}"
            )
        return self.data[offset : offset + size]

    def fields(self, what: str, offset: int, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.part(what, offset, struct.calcsize(layout)))

    def table(self, what: str, offset: int, count: int, layout: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.part(what, offset, count * struct.calcsize(layout)))

    def string(self, table: bytes, offset: int) -> str:
        end = table.find(b"\0", offset)
        if end < 0:
            raise self.damaged("a name lies outside its table")
        return table[offset:end].decode(errors="replace")


def check_cubin(data: bytes) -> list[str]:
    """Return the names of a cubin's variables, or raise PtxLoadError."""
    reader = _Reader(data, "cubin")
    header = reader.fields("its header", 0, "<4sBB10xHHIQQQIHHHHHH")
    _, word_size, byte_order, _, machine, _, _, segments_at, sections_at, _, _, *tables = header
    segment_bytes, segment_count, section_bytes, section_count, names_index = tables
    if machine != _CUDA_MACHINE:
        raise PtxLoadError(
            "this is a program or an object file for the host, not a cubin: compile with "
            "nvcc -cubin or -fatbin, or extract the GPU's code with cuobjdump -xelf all"
        )
    if (word_size, byte_order, section_bytes) != (2, 1, 64) or names_index >= section_count:
        raise reader.damaged("its header is not that of a 64-bit ELF file")
    if segment_count and segment_bytes != 56:
        raise reader.damaged("its segments have the wrong size")
    rows = reader.table("its list of sections", sections_at, section_count, "<IIQQQQIIQQ")
    sections = [_Section(*row) for row in rows]
    for offset, size in reader.table(
        "its list of segments", segments_at, segment_count, "<8xQ16xQ16x"
    ):
        reader.part("a segment", offset, size)
    for section in sections:
        if section.type not in (_NO_BITS, *_CUDA_NO_BITS):
            reader.part("a section", section.offset, section.size)
        names_section = section.type in _TIED_TO_A_SECTION and not section.flags & _EXECUTABLE
        if section.link >= len(sections) or (names_section and section.info >= len(sections)):
            raise reader.damaged("a section refers to one that is not there")
        if section.type == _NOTES:
            _check_notes(reader, section)
    titles = _strings(reader, sections[names_index])
    names = [reader.string(titles, section.name) for section in sections]
    return [
        name
        for section in sections
        if section.type == _SYMBOL_TABLE
        for name in _variables(reader, section, sections, names)
    ]


def _check_notes(reader: _Reader, section: _Section) -> None:
    at, end = section.offset, section.offset + section.size
    while at < end:
        at += 12 + sum(size + -size % 4 for size in reader.fields("a note", at, "<II"))
    if at > end + 3:
        raise reader.damaged("a note runs out of its section")


def _strings(reader: _Reader, section: _Section) -> bytes:
    if section.type != _STRING_TABLE:
        raise reader.damaged("it has no table of names")
    return reader.part("a table of names", section.offset, section.size)


def _variables(
    reader: _Reader, table: _Section, sections: list[_Section], titles: list[str]
) -> Iterator[str]:
    strings, count = _strings(reader, sections[table.link]), table.size // 24
    if table.entry_size != 24:
        raise reader.damaged("its symbols have the wrong size")
    for section in sections:
        if section.type in _RELOCATION_TABLES:
            layout = "<Q4xI8x" if section.type == _RELOCATION_TABLES[0] else "<Q4xI"
            rows = section.size // struct.calcsize(layout)
            for offset, symbol in reader.table("a section", section.offset, rows, layout):
                if symbol >= count or offset >= sections[section.info].size:
                    raise reader.damaged("it refers to a symbol or a place that is not there")
        elif section.flags & _EXECUTABLE and section.info & 0xFFFFFF >= count:
            raise reader.damaged("it has code for a symbol that is not there")
    for offset, info, index in reader.table("its symbols", table.offset, count, "<IBxH16x"):
        name = reader.string(strings, offset)
        if len(sections) <= index < _FIRST_SPECIAL_SECTION:
            raise reader.damaged("a symbol lies in a section that is not there")
        home = titles[index] if index < len(titles) else ""
        is_variable = home.startswith((".nv.global", ".nv.constant3"))
        if is_variable and info & 0xF in _OBJECT_SYMBOLS and is_visible(name):
            yield name


def is_visible(variable: str) -> bool:
    """Whether the programmer declared a variable. The compiler adds strings and tables."""
    return not variable.startswith(("$", ".", "__unnamed_", "__cudart_", "__const_$"))


def check_fatbin(data: bytes) -> list[str] | None:
    """Return the names of a fatbin's variables if they can be read, or raise PtxLoadError."""
    reader = _Reader(data, "fatbin")
    _, version, at, size = reader.fields("its header", 0, "<4sHHQ")
    if version != 1 or at != 16:
        raise reader.damaged("its header is of no known version")
    reader.data = reader.part("its contents", 0, at + size)
    if not size:
        raise PtxLoadError("this fatbin holds no code")
    names: list[str] | None = None
    while at < len(reader.data):
        entry = reader.fields("an entry", at, "<H2xIQI20xQ8xQ")
        kind, header_bytes, nbytes, packed, flags, unpacked = entry
        if header_bytes < _FATBIN_ENTRY_BYTES or packed > nbytes:
            raise reader.damaged("an entry has impossible sizes")
        code: bytes | None = reader.part("an entry", at + header_bytes, nbytes)
        if kind not in (_FATBIN_PTX, _FATBIN_ELF) or flags & _SCRAMBLED:
            code = None
        if code and packed:
            if not 0 < unpacked <= _LARGEST_UNPACKED:
                raise reader.damaged("an entry has impossible sizes")
            code = _unpack(code[:packed], flags, unpacked)
            if code is not None and len(code) != unpacked:
                raise reader.damaged("its compressed code can't be unpacked")
        if kind == _FATBIN_ELF and code is not None:
            if not code.startswith(ELF_MAGIC):
                raise reader.damaged("a cubin in it has no header")
            names = [*dict.fromkeys([*(names or ()), *check_cubin(code)])]
        at += header_bytes + nbytes
    return names


def _unpack(data: bytes, flags: int, nbytes: int) -> bytes | None:
    """Return `nbytes` bytes, or fewer if the data is damaged, or None for an unknown method."""
    import cramjam

    if not flags & (_ZSTD | _LZ4):
        return None
    out = bytearray(nbytes)
    unpack = cramjam.zstd.decompress_into if flags & _ZSTD else cramjam.lz4.decompress_block_into
    try:
        return bytes(out[: unpack(data, out)])
    except cramjam.DecompressionError:
        return b""
