"""A thread's arrays are written, aliased and carried through branches and loops as NumPy's are."""

import numpy as np
import pytest

import kaio
from kaio import Array2D, f32
from tests.dsl.oracle import agrees, launch

GRAVITY = np.array([0, 0, -8.0])
NUMBERS = [3, -1, 4, 1, -5, 9, 2, -6, 5, 3, 0, 7], [0] * 12, [*range(-1, -13, -1)]


@agrees(*NUMBERS)
def test_totals_in_place_and_anew(x, out):
    rows, total, anew = x.reshape(4, 3), np.zeros(3, np.int64), np.array([1, 1, 1])
    for row in rows:
        total += row * 2
        if row[0] > 0:
            anew = anew * 2 - row
    out[:3], out[3:6] = total, anew


@agrees(*NUMBERS)
def test_views_share_their_elements(x, out):
    m = np.array([x[:3], x[3:6]])
    row, column, copy, picked = m[1], m.T[2], m.copy(), m[[0]]
    row[::2] = 50, 60
    if x[0] > 0:
        column += 1
    m.ravel()[1] = 7
    m.T.ravel()[0] = m.reshape(3, 2)[2, 0] = 8
    out[:6], out[6:9], out[9:] = m.flatten(), copy[1], picked[0]


@agrees(*NUMBERS)
def test_run_time_indices(x, out):
    counts, m = np.zeros(4, int), np.arange(6).reshape(2, 3)
    for v in x:
        counts[v % 8 - 4 if v % 8 < 4 else v % 4] += 1
        m[v % 2][v % 3] += v
        m[:, -1 - v % 3] *= -1
    out[:4], out[4:10], out[10], out[11] = (
        counts,
        m.ravel(),
        m[x[0] % 2, x[1] % 3],
        m[x[2] % 2].sum(),
    )


@agrees(*NUMBERS)
def test_a_large_array_is_in_local_memory(x, out):
    counts, squares = np.zeros((10, 10), np.int32), np.arange(100) ** 2
    for v in x:
        counts[v % 10, -v % 10 - 10] += 1
        squares[v] -= 1
    counts[3] *= 2
    out[:4] = counts.sum(), counts.argmax(), squares.sum(), squares[x[0]]


@agrees(*NUMBERS)
def test_constants_written_under_a_branch(x, out):
    flags, chosen = np.zeros(3, bool), np.ones(2, int)
    if x[0] > 0:
        flags[1] = True
        chosen = np.array([4, 5])
    out[:3], out[3:5] = flags, chosen


@agrees(*NUMBERS)
def test_overlapping_and_masked_assignments(x, out):
    v = x[:4].copy()
    v[1:] = v[:-1]
    v[v < 0] = 0
    x[1:6] = x[:5]
    x[6:9] += x[5:8]
    x[9:], x[:1] = x[:3] + 1, -3
    out[:4], out[4:] = v, x[4:]


@agrees(*NUMBERS)
def test_helpers_change_their_callers_arrays(x, out):
    def bump(v, by):
        if by > 0:
            v += by
            return v
        return v - 1

    a, b = np.full(2, x[0]), np.empty(2, np.int32)
    b.fill(x[1])
    trips = 0
    while a.sum() < 20 and b.max() > -9 and (trips := trips + 1) < 6:
        out[4:6] = bump(a, x[2])
        a, b = b + 2 * x[3], a.copy()
    out[:2], out[2:4] = a, b


@agrees(*NUMBERS)
def test_a_row_of_constants_sees_later_writes(x, out):
    m, other = np.eye(3, dtype=int), np.eye(3, dtype=int)
    row, column = m[x[0] % 3], other[:, x[1] % 3]
    m[:, 1] = 9
    other.fill(4)
    out[:3], out[3:6] = row, column


@agrees(*NUMBERS)
def test_functions_give_views_where_numpys_do(x, out):
    m, own = x[:9].reshape(3, 3), x[:9].reshape(3, 3) + 1
    diagonal, own_diagonal, flipped = np.diag(m), np.diag(own), np.flip(m, 1)
    np.fill_diagonal(own, x[3])
    flipped[0] = 20, 21, 22
    out[:3], out[3:6], out[6:9] = diagonal, own_diagonal, m[0]


@agrees(*NUMBERS)
def test_masks_and_index_arrays_as_targets(x, out):
    m, flags = x.reshape(4, 3), np.zeros(3, int)
    flags[m[0] > 0] = 5
    m[m[:, 1] < 0] = 1, 2, 3
    x[x > 4] = 4
    m[[0, 2]] = m[[2, 0]]
    m[:, x[:2] % 3] += np.array([10, 20])
    out[:] = x
    out[[0, 1, 2]] += flags


@agrees(*NUMBERS)
def test_run_time_slices_move_an_array_to_memory(x, out):
    kept, count = np.zeros(12, int), 0
    for v in x:
        if v > 2:
            kept[count] = v
            count += 1
    kept[count:] = -1
    out[:] = kept * kept[:count].sum()


@agrees(*NUMBERS)
def test_a_large_array_is_copied(x, out):
    first = np.zeros((9, 9), int)
    first[x[0] % 9, 1] = 3
    second = first.copy()
    second[8, 8] = 4
    out[:2] = first.sum(), second.sum()


@agrees(*NUMBERS, out="int32")
def test_a_view_of_one_argument_or_another(x, out):
    out[:] = 1
    source, target = x, out
    for _ in range(x[2] % 3):
        target[:] = source * 2 + source[::-1]
        source, target = target, source
    out[:] = source - 1


@agrees(*NUMBERS)
def test_vectors_in_a_flat_array(x, out):
    for i in range(len(x) // 3):
        p = x[3 * i : 3 * i + 3]
        if p[0] > 0:
            p = p * 2
        p += 1
        out[3 * i : 3 * i + 3] = p + x[3 * i : 3 * i + 3]


@agrees(*NUMBERS, out="float32")
def test_a_loop_chooses_a_view_of_a_captured_array(x, out):
    chosen = x[:3].astype(np.float32)
    for v in x:
        if v > 8:
            chosen = GRAVITY[::-1]
    out[:3] = chosen


def test_a_window_that_is_cut_short_is_reported():
    def kernel(x):
        for i in range(0, len(x), 4):
            x[i] = (x[i : i + 4] * 2).sum()

    with pytest.raises(kaio.KernelError, match="must have all 4 of its elements, and has 2"):
        launch(kernel, np.ones(102))


def test_a_chosen_view_of_another_shape_is_reported():
    def kernel(x):
        x[0] = (x if x[0] > 0 else x[0] + np.ones(3)).sum()

    with pytest.raises(kaio.KernelError, match=r"\(3,\) on other paths, and here a size of 5"):
        launch(kernel, np.ones(5))


@agrees([1.5, -2, 4, 0.25, 8, -3], out="float32")
def test_an_integrator(x, out):
    position, velocity = x[:3].copy(), x[3:] + 0
    for _ in range(int(x[2])):
        velocity = velocity + 0.25 * GRAVITY.astype(np.float32)
        position += 0.25 * velocity
    out[:6] = np.concatenate([position, velocity])


def test_rows_of_any_length_change_in_place_by_a_number():
    def scale(m):
        m[1] *= 2
        row = m[0]
        row += m[2, 0] * 3
        m[2:] -= 1

    (got,) = launch(scale, want := np.arange(400.0).reshape(4, 100))
    scale(want)
    assert np.array_equal(got, want)


@pytest.mark.parametrize(("dtype", "digits"), [(None, 2**-23), (float, 0), (np.float64, 0)])
def test_floats_are_of_the_default_type_unless_stated(dtype, digits):
    def add(x, out):
        total = (np.ones(1) if dtype is None else np.ones(1, dtype)) * 2
        total += x
        out[0] = total[0] - 2

    out = launch(add, np.float32([2**-23]), np.ones(1, np.float32))[1]
    assert out[0] == 2**-23 - digits


def test_an_array_of_constants_stays_numpys():
    def kernel(x):
        weights, total = np.hanning(5), np.zeros(2)
        total += x[:2]
        x[0], x[1] = np.median(weights) + total[1], weights[int(x[2])]

    assert launch(kernel, np.float32([1, 2, 1]))[0].tolist() == [2.5, 0.5, 1]


def test_it_prints_and_says_what_it_is(capsys):
    def kernel(m):
        v = m * 2
        print(m[0], v, v[0].dtype, v.shape, isinstance(v, np.ndarray), len(v))

    launch(kernel, np.int32([[1, 2]]))
    assert capsys.readouterr().out == "(1, 2) ((2, 4),) i32 (1, 2) True 1\n"


@kaio.kernel
def forces(pos: Array2D[f32], out: Array2D[f32]):
    i, total = kaio.global_idx.x, np.zeros(3)
    for j in range(len(pos)):
        d = pos[j] - pos[i]
        total += d * kaio.math.rsqrt(d @ d + 0.01) ** 3
    out[i] = total


@kaio.kernel
def forces_by_scalars(pos: Array2D[f32], out: Array2D[f32]):
    i, x, y, z = kaio.global_idx.x, f32(0), f32(0), f32(0)
    for j in range(len(pos)):
        dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
        scale = kaio.math.rsqrt(dx * dx + dy * dy + dz * dz + 0.01) ** 3
        x, y, z = x + dx * scale, y + dy * scale, z + dz * scale
    out[i] = x, y, z


def test_vectors_cost_no_more_than_their_components():
    pos = np.random.default_rng(0).random((8, 3), np.float32)
    got, want = np.zeros((2, 8, 3), np.float32)
    vectors = kaio.profile(forces[1, 8], pos, got)
    scalars = kaio.profile(forces_by_scalars[1, 8], pos, want)
    assert np.allclose(got, want, 1e-5) and got.all()
    assert vectors.instructions <= scalars.instructions


def number_or_array(x):
    p = 1.0
    for _ in range(int(x[0])):
        p = p * x[:2]
    x[:2] = p


def stale_alias(x):
    a, b = x[:2] + 1, x[:2] + 2
    chosen = a if x[0] > 0 else b
    chosen[0] = 5
    x[0] = a[0]


def captured(x):
    v = GRAVITY
    v += x[:3]


def maybe_captured(x):
    v = GRAVITY if x[0] > 0 else x[:3] + 1
    v[0] = 1


def maybe_the_view(x):
    chosen = x if x[0] > 0 else x * 2
    x[0] = chosen is x


def fraction(x):
    v = np.zeros(2, int)
    v += x[:2]


def grows(x):
    v = x[:1] + 0
    v += x[:2]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (number_or_array, r"p can't be used here(?s:.*)np\.full"),
        (stale_alias, "may or may not have been changed"),
        (captured, "read-only"),
        (maybe_captured, "may be a captured NumPy array"),
        (maybe_the_view, "whether these are the same object"),
        (fraction, "would drop its fraction"),
        (grows, r"the shape \(2,\) can't replace an array of \(1,\) in place"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(kaio.CompileError, match=f"test_programs.py:.*{message}"):
        launch(function, np.ones(4))
    assert GRAVITY.tolist() == [0, 0, -8]


@pytest.mark.sim
def test_an_index_out_of_bounds_is_reported():
    def kernel(x):
        x[0] = (x + 1)[int(x[0])]

    with pytest.raises(kaio.OutOfBoundsError):
        launch(kernel, np.float32([3, 1, 1]))


def test_a_constant_start_may_be_any_operand_of_a_view():
    @kaio.kernel
    def largest(rows, out):
        best = chosen = np.zeros(3)
        for row in rows:
            best, chosen = np.maximum(row, best), np.where(row > chosen, row, chosen)
        out[0], out[1] = best, chosen

    rows, out = np.float32([[1, -2, 3], [0, -1, 5]]), np.zeros((2, 3), np.float32)
    largest[1, 1](rows, out)
    assert out.tolist() == [[1, 0, 5]] * 2
