"""How the time and memory to parse, validate and print PTX grow when the text grows tenfold."""

import contextlib
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

from harness import compare, print_figure

import kaio
from kaio.emit import emit_ptx
from kaio.parse import parse_ptx

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
SIZES = (1000, 10_000)


def many(pattern: str, count: int, between: str = "\n") -> str:
    return between.join(pattern.replace("#", str(n)).replace("^", str(n + 1)) for n in range(count))


def kernel(body: str) -> str:
    return f".entry k() {{ .reg .pred %p; .reg .b32 %r<999999>; .reg .b64 %d;\n{body} }}"


def chain(count: int) -> str:
    return ".func f0() {}\n" + many(".func f^() { call f#; }", count)


TEXTS: dict[str, Callable[[int], str]] = {
    "instructions": lambda n: kernel(many("add.u32 %r^, %r#, #;", n)),
    "instructions on one line": lambda n: kernel(many("add.u32 %r^, %r#, #;", n, "")),
    "labels": lambda n: kernel(many("a#: @%p bra a^;", n) + f"a{n}:"),
    "scopes that reuse names": lambda n: kernel(many("{ .reg .b32 x; a: mov.b32 x, 1; }", n)),
    "scopes 99 deep": lambda n: kernel("{" * 99 + many("mov.b32 %r#, 1;", n) + "}" * 99),
    "ranges of registers": lambda n: kernel(many(".reg .b32 a#_<9>; mov.b32 a#_8, 1;", n)),
    "kernels and variables": lambda n: many(
        ".shared .u32 s#[16]; .entry k#() { st.shared.u32 [s#], 1; }", n
    ),
    "kernels over a chain of calls": lambda n: chain(n) + many(f".entry k#() {{ call f{n}; }}", n),
    "a chain of aliases": lambda n: ".func f0() {}" + many(".func f^(); .alias f^, f#;", n),
    "calls through one table": lambda n: (
        many(".func f#() {}", n)
        + f".global .u64 t[] = {{{many('f#', n, ',')}}};"
        + kernel(many("call %d, t;", n))
    ),
    "jumps through one table": lambda n: kernel(
        f"t: .branchtargets a<{n}>;" + many("a#: brx.idx %r0, t;", n)
    ),
    "initial values": lambda n: f".global .u32 a[] = {{{many('#, #, #, #', n, ',')}}};",
    "one long expression": lambda n: f".global .u32 a = {many('(# * 3 << 1)', n, '+')};",
    "one long name": lambda n: kernel(f".reg .b32 {'a' * 500 * n}; mov.b32 {'a' * 500 * n}, 1;"),
    "inlined locations": lambda n: (
        '.file 1 "a.cu"'
        + kernel(".loc 1 0 0" + many(" .loc 1 ^ 0, function_name s, inlined_at 1 # 0 ret;", n))
    ),
    "debug data": lambda n: f".section .debug_info {{ {many('a#: .b8 1, 2 .b32 a#', n)} }}",
    "a problem on each line": lambda n: kernel(many("add.u64 %r^, %r#, #;", n)),
    "comments that never close": lambda n: "/* " * 500 * n,
    "strings that never close": lambda n: '" /\n' * 20 * n,
}


def process(text: str) -> None:
    with contextlib.suppress(kaio.PtxLoadError, kaio.ValidationError):
        module = parse_ptx(text)
        module.validate()
        emit_ptx(module)


def cpu_time(text: str) -> float:
    start = time.process_time()
    process(text)
    return time.process_time() - start


def peak_bytes(text: str) -> int:
    tracemalloc.start()
    process(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    for name, make in TEXTS.items():
        texts = [HEADER + make(size) for size in SIZES]
        trials = {f"{len(t)} characters": partial(cpu_time, t) for t in texts}
        (short, long), (small, large) = (
            compare(name, trials, 5, "ms").values(),
            map(peak_bytes, texts),
        )
        growth = len(texts[1]) / len(texts[0]) / 10  # longer numbers make it a little more than 1
        print_figure("time for 10x the text", long / short / growth)
        print_figure("memory for 10x the text", large / small / growth)
        print_figure("bytes for each character", large / len(texts[1]))


if __name__ == "__main__":
    main()
