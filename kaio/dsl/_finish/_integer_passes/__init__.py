"""Makes integer arithmetic cheap, by finding the range of each number along each path.

ptxas does none of this: it knows nothing of the launch, and does not even simplify a division by 8.
"""

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._bounds_tests import with_bounds_tests_merged
from kaio.dsl._finish._integer_passes._copies import without_copies
from kaio.dsl._finish._integer_passes._distances import with_distances
from kaio.dsl._finish._integer_passes._divide import with_divisions_lowered
from kaio.dsl._finish._integer_passes._fold import folded
from kaio.dsl._finish._integer_passes._narrow import narrowed
from kaio.dsl._finish._integer_passes._ranges import with_ranges
from kaio.dsl._finish._integer_passes._reciprocals import DivisorParams, Reciprocals
from kaio.dsl._finish._integer_passes._rotations import with_rotations
from kaio.dsl._finish._integer_passes._saturation import with_saturating_roundings
from kaio.dsl._finish._integer_passes._steps import Step, Steps
from kaio.dsl._finish._integer_passes._threading import with_jumps_threaded
from kaio.dsl._finish._integer_passes._whole_windows import with_whole_windows
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement


def improve_integers(
    code: Builder, body: list[Statement], params: list[ir.Param]
) -> tuple[list[Statement], DivisorParams]:
    """Return the better body, and the parameters that it needs for reciprocals."""
    if code.options.sizes is None:  # with nothing known of the launch there is little to find
        return _statements(with_divisions_lowered(code, [*body], None)), {}
    body = with_jumps_threaded(code, with_whole_windows(code, body))
    steps = with_ranges(code, body)
    if changed := with_saturating_roundings(code, body, steps):
        steps = with_ranges(code, changed)
    steps = with_distances(narrowed(code, folded(code, with_bounds_tests_merged(steps))))
    copies = {each.target.name for each in steps if type(each) is Step and each.is_new_copy}
    reciprocals = Reciprocals(code, steps, params)
    body = _statements(with_divisions_lowered(code, steps, reciprocals))
    body = clean_up(with_rotations(without_copies(code, [*reciprocals.loads(), *body], copies)))
    return body, reciprocals.used_in(body)


def _statements(steps: Steps) -> list[Statement]:
    return [each.instr() if isinstance(each, Step) else each for each in steps]
