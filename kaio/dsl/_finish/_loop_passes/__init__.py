"""Does for finished loops the few things that nvcc does and ptxas does not.

The passes rely on how loops are traced: each is entered only at its top, where its carried
registers have just been set, and has one jump back.
"""

from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._loop_passes._back_edge import with_conditional_back_edges
from kaio.dsl._finish._loop_passes._float_counters import with_float_counters
from kaio.dsl._finish._loop_passes._hoist import with_invariants_hoisted
from kaio.dsl._finish._loop_passes._promote import with_elements_promoted
from kaio.dsl._finish._loop_passes._sliding import with_window_tests_hoisted
from kaio.dsl._finish._loop_passes._unroll import with_loading_loops_unrolled
from kaio.dsl._finish._queries import find_loops
from kaio.ir._nodes import Statement


def improve_loops(code: Builder, body: list[Statement]) -> list[Statement]:
    if not find_loops(body):
        return body
    body = with_conditional_back_edges(with_invariants_hoisted(code, body), code.mutable)
    if code.options.sizes:
        body = with_float_counters(code, with_window_tests_hoisted(code, body))
        body = with_elements_promoted(code, body)
    return with_loading_loops_unrolled(code, body)
