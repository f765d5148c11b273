"""Cases made of a few lines of PTX each, which compute one result from four operands."""

import numpy as np

from tests.hardware.case import HEADER, Case


def case_of(name, snippets, sources):
    """Each snippet finds a thread's operands in %a, %b, %c and %d, and leaves its result in %r.

    All have the width of `sources`, which has a row for each operand, as have %t0 to %t19. A
    snippet loads the operands anew, so that ptxas can't share work between two of them. It may use
    the global memory at %to, where its result goes, and the shared memory at %own.
    """
    size, threads = sources.itemsize, sources.shape[1]
    bits = f"b{8 * size}"
    lines = [
        HEADER,
        ".entry k(.param .u64 sources, .param .u64 results) {",
        ".reg .b32 %i, %own; .reg .b64 %from, %to; mov.u32 %i, %tid.x;",
        f".shared .{bits} own[{threads}]; mov.u32 %own, own; mad.lo.u32 %own, %i, {size}, %own;",
        f"ld.param.u64 %from, [sources]; mad.wide.u32 %from, %i, {size}, %from;",
        f"ld.param.u64 %to, [results]; mad.wide.u32 %to, %i, {size}, %to;",
    ]
    for snippet in snippets:
        lines.append(f"{{ .reg .{bits} %a, %b, %c, %d, %r, %t<20>; .reg .pred %p;")
        for n, letter in enumerate("abcd"):
            lines.append(f"ld.volatile.global.{bits} %{letter}, [%from+{n * threads * size}];")
        lines += [snippet, f"st.global.{bits} [%to], %r; add.u64 %to, %to, {threads * size}; }}"]
    results = np.zeros((len(snippets), threads), sources.dtype)
    ptx = "\n".join([*lines, "}"])
    return Case(name, ptx, [sources, results], block=threads, rows=snippets)
