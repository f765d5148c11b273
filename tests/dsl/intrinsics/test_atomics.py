"""kaio.atomic and kaio.fence."""

import numpy as np
import pytest

import kaio
import kaio.atomic
from kaio import Array, Array2D, Const, bf16, boolean, f8e4m3, f32, fence, i32, i64, u8
from tests.dsl.intrinsics.support import FLOATS, SCALARS, sample, with_oldest_target
from tests.dsl.oracle import assert_same

ARITHMETIC = {"add": np.add, "sub": np.subtract}
EXTREMES = {"min": np.minimum, "max": np.maximum}
BITWISE = {"and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor}


def operations(dtype):
    return EXTREMES | ({} if dtype is boolean else ARITHMETIC) | ({} if dtype.is_float else BITWISE)


@kaio.kernel
def update(cells, values, old, names: Const[tuple], in_shared: Const[bool]):
    """Thread i changes column i % 6 of each row, by that row's operation."""
    i = kaio.thread_idx.x
    target = kaio.shared(cells.dtype, (len(names), 6)) if in_shared else cells
    if in_shared and i < 6:
        for row in range(len(names)):
            target[row, i] = cells[row, i]
    kaio.barrier()
    for row, name in enumerate(names):
        old[row, i] = getattr(kaio.atomic, name)(target, (row, i % 6), values[i])
    kaio.barrier()
    if in_shared and i < 6:
        for row in range(len(names)):
            cells[row, i] = target[row, i]


def check_updates(dtype, in_shared, where=None):
    table = operations(dtype)
    for threads in (6, 42):
        start, values = sample(dtype, (len(table), 6)), sample(dtype, threads, seed=1)
        cells, old = start.copy(), np.zeros((len(table), threads), dtype.dtype)
        launch = update.configure(grid=1, block=threads, device=kaio.Device(where))
        launch(cells, values, old, tuple(table), in_shared)
        if threads == 6:
            assert_same(old, start)
        for row, ufunc in enumerate(table.values()):
            ufunc.at(start[row], np.arange(threads) % 6, values)
        np.testing.assert_array_equal(cells, start)


@pytest.mark.parametrize("in_shared", [False, True], ids=["global", "shared"])
@pytest.mark.parametrize("dtype", SCALARS, ids=str)
def test_every_operation_on_every_type(dtype, in_shared):
    check_updates(dtype, in_shared)


@pytest.mark.sim
@pytest.mark.parametrize("where", ["sim:sm_70", "sim:sm_80"])
def test_bf16_without_its_instruction(where):
    check_updates(bf16, False, where)


@with_oldest_target
@pytest.mark.parametrize("dtype", [u8, i64, bf16], ids=str)
def test_each_thread_draws_its_own_ticket(dtype, where):
    @kaio.kernel
    def draw(counters, tickets):
        tickets[kaio.global_idx.x] = kaio.atomic.add(counters, 1, 1)

    counters, tickets = np.array([7, 0, 9], dtype.dtype), np.zeros(120, dtype.dtype)
    draw.configure(grid=3, block=40, device=kaio.Device(where))(counters, tickets)
    assert counters.tolist() == [7, 120, 9]
    assert sorted(tickets.tolist()) == list(range(120))


@pytest.mark.parametrize("dtype", [*SCALARS, f8e4m3], ids=str)
def test_exchange_cas_load_and_store(dtype):
    @kaio.kernel
    def swap(cells, expected, new, old):
        i = kaio.thread_idx.x
        old[0, i] = kaio.atomic.exchange(cells[0], i, new[i], order="acq_rel")
        old[1, i] = kaio.atomic.cas(cells[1], i, expected[i], new[i], scope="system")
        old[2, i] = kaio.atomic.load(cells, (2, i), order="acquire")
        kaio.atomic.store(cells, (2, i), new[i], order="release", scope="block")

    start, expected, new = sample(dtype, (3, 16)), sample(dtype, 16, 1), sample(dtype, 16, 2)
    expected[::3] = start[1, ::3]
    cells, old = start.copy(), np.zeros_like(start)
    swap[1, 16](cells, expected, new, old)
    assert_same(old, start)
    assert_same(cells, np.array([new, np.where(start[1] == expected, new, start[1]), new]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_and_zeros(dtype):
    @kaio.kernel
    def extremes(cells, values):
        i = kaio.thread_idx.x
        kaio.atomic.min(cells, (0, i), values[i])
        kaio.atomic.max(cells, (1, i), values[i])
        kaio.atomic.cas(cells, (2, i), values[i], 5)

    nan, inf = np.nan, np.inf
    cells = np.array([[nan, -nan, 1, 1, 0.0, -0.0, -inf, nan]] * 3, dtype.dtype)
    extremes[1, 8](cells, np.array([1, 1, nan, -nan, -0.0, 0.0, inf, nan], dtype.dtype))
    assert_same(cells[0], np.array([nan] * 4 + [-0.0, -0.0, -inf, nan], dtype.dtype))
    assert_same(cells[1], np.array([nan] * 4 + [0.0, 0.0, inf, nan], dtype.dtype))
    assert_same(cells[2], np.array([nan, nan, 1, 1, 0.0, -0.0, -inf, 5], dtype.dtype))


def test_values_convert_as_stores_do():
    @kaio.kernel
    def convert(counts: Array[i32], total: Array[f32], wide: i64):
        kaio.atomic.add(counts, -1, wide)
        kaio.atomic.sub(counts, 0, True)
        kaio.atomic.add(total, 0, kaio.thread_idx.x)

    counts, total = np.zeros(2, np.int32), np.zeros(1, np.float32)
    convert[1, 4](counts, total, 2**32 + 3)
    assert counts.tolist() == [-4, 12]
    assert total[0] == 6


def test_a_lock_guards_plain_accesses():
    @kaio.kernel
    def locked(lock: Array[i32], total: Array[i32]):
        while kaio.atomic.cas(lock, 0, 0, 1, order="acquire") != 0:
            pass
        total[0] += 1
        kaio.atomic.store(lock, 0, 0, order="release")

    total = np.zeros(1, np.int32)
    locked[3, 20](np.zeros(1, np.int32), total)
    assert total[0] == 60


def test_a_flag_hands_data_to_another_warp():
    @kaio.kernel
    def hand_over(flag: Array[u8], data: Array[i32]):
        if kaio.thread_idx.x == 0:
            while not kaio.atomic.load(flag, 0, order="acquire"):
                pass
            data[1] = data[0] + 1
        elif kaio.thread_idx.x == 63:
            data[0] = 41
            kaio.atomic.store(flag, 0, 1, order="release")

    data = np.zeros(2, np.int32)
    hand_over[1, 64](np.zeros(1, np.uint8), data)
    assert data[1] == 42


def test_the_last_block_sees_what_was_fenced():
    @kaio.kernel
    def last_adds_up(done: Array[i32], parts: Array[i32]):
        parts[kaio.block_idx.x] = kaio.block_idx.x
        fence()
        if kaio.atomic.add(done, 0, 1) == kaio.grid_dim.x - 1:
            fence()
            done[1] = sum(parts)

    done = np.zeros(2, np.int32)
    last_adds_up[50, 1](done, np.zeros(50, np.int32))
    assert done[1] == sum(range(50))


def test_orders_and_scopes_reach_the_ptx():
    @kaio.kernel
    def ordered(x: Array[i32]):
        kaio.atomic.add(x, 0, 1, order="release", scope="system")
        kaio.atomic.store(x, 1, kaio.atomic.load(x, 2, order="acquire"), scope="block")
        fence("block")
        fence(scope="system")

    for words in (
        *("atom.release.sys.global.add", "ld.acquire.gpu", "st.relaxed.cta"),
        *("fence.sc.cta", "fence.sc.sys"),
    ):
        assert words in ordered.ptx()


@pytest.mark.parametrize(
    ("wait", "cached"),
    [
        (lambda flag: kaio.atomic.add(flag, 0, 1), True),
        (lambda flag: kaio.atomic.load(flag, 0, order="acquire"), False),
        (lambda flag: fence("system"), False),
    ],
)
def test_acquired_data_avoids_the_read_only_cache(wait, cached):
    @kaio.kernel
    def consume(flag: Array[i32], data: Array[i32], out: Array[i32]):
        wait(flag)
        out[0] = data[0]

    assert ("ld.global.nc" in consume.ptx()) == cached


@pytest.mark.sim
def test_the_index_is_checked():
    @kaio.kernel
    def overrun(x: Array2D[i32]):
        kaio.atomic.add(x, (0, kaio.thread_idx.x), 1)

    with pytest.raises(kaio.OutOfBoundsError, match="index 3 "):
        overrun[1, 4](np.zeros((2, 3), np.int32))


TABLE = np.zeros(4, np.int32)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: kaio.atomic.add(kaio.local(i32, 4), 0, 1), "no other thread sees"),
        (lambda x: kaio.atomic.add(TABLE, 0, 1), "captured NumPy array"),
        (lambda x: kaio.atomic.add(x[0, 0], 0, 1), "takes an array first, not an i32"),
        (lambda x: kaio.atomic.add(x, 0, 1), "needs an index for each"),
        (lambda x: kaio.atomic.add(x[0], 0, 1.5), "would drop its fraction"),
        (lambda x: kaio.atomic.add(x[0], 0, 1, order="seq_cst"), "order can't be 'seq_cst'"),
        (lambda x: kaio.atomic.load(x[0], 0, order="release"), "one of 'relaxed', 'acquire'"),
        (lambda x: kaio.atomic.xor(kaio.shared(f32, 1), 0, 1), "xor is not defined for f32"),
        (lambda x: kaio.atomic.add(kaio.shared(boolean, 1), 0, 1), "not defined for boolean"),
        (lambda x: kaio.atomic.max(kaio.shared(f8e4m3, 1), 0, 1), "not defined for f8e4m3"),
        (lambda x: fence("grid"), "scope can't be 'grid'"),
    ],
)
def test_refusals(use, message):
    @kaio.kernel
    def wrong(x: Array2D[i32]):
        use(x)

    with pytest.raises(kaio.CompileError, match=message):
        wrong.ptx()


def test_the_last_byte_of_an_odd_allocation(device):
    @kaio.kernel
    def count(x):
        kaio.atomic.add(x, kaio.thread_idx.x % 3, 1)

    x = device.alloc_zeros(3, np.uint8)
    count[1, 30](x)
    assert x.to_host().tolist() == [10, 10, 10]


@pytest.mark.parametrize("in_shared", [False, True], ids=["global", "shared"])
def test_sums_keep_subnormals(in_shared):
    least_normal, edge = 2.0**-126, 2.0**-101
    start = np.array([[1e-40, 1e-40, 1.5 * least_normal, 0.99 * least_normal, edge, 1]] * 2, "f4")
    terms = np.array([1e-40, 0, -least_normal, -edge, -edge * (1 - 2**-24), 1e-40], "f4")
    cells, old = start.copy(), np.zeros_like(start)
    update[1, 6](cells, terms, old, ("add", "sub"), in_shared)
    assert_same(old, start)
    assert_same(cells, start + [terms, -terms])
