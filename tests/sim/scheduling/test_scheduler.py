import tracemalloc

import numpy as np
import pytest

from kaio import BarrierError, InvalidConfigError, KernelError
from kaio.sim._scheduling._grid import WAVE_LANES
from kaio.sim._state import _special
from tests.hardware.blocks import zeros
from tests.sim.harness import run


def test_every_thread_of_a_3d_grid_runs_once_with_its_own_indices():
    names = [f"%{kind}.{axis}" for kind in ("ctaid", "tid") for axis in "zyx"]
    body = "mov.u32 %r0, 0;" + "".join(
        f"mov.u32 %r1, %n{name[1:]}; mov.u32 %r2, {name}; mad.lo.u32 %r0, %r0, %r1, %r2;"
        for name in names
    )
    body += "mad.wide.u32 %d0, %r0, 4, %a0; red.global.add.u32 [%d0], %r0;"
    count = 11 * 9 * 7 * 5 * 3 * 2
    assert count > WAVE_LANES
    (out,) = run(body, zeros(count), grid=(11, 9, 7), block=(5, 3, 2))
    assert (out == np.arange(count)).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("laneid", lambda t: t % 32),
        ("warpid", lambda t: t // 32),
        ("lanemask_lt", lambda t: (1 << t % 32) - 1),
        ("lanemask_gt", lambda t: 2**32 - (2 << t % 32)),
        ("dynamic_smem_size", lambda t: 100),
    ],
)
def test_special_registers(name, expected):
    body = f"mov.u32 %r0, %{name}; st.global.u32 [%e0], %r0;"
    (out,) = run(body, zeros(80), grid=2, block=40, shared=100)
    assert out.tolist() == [expected(t) for t in range(40)] * 2


def test_divergent_loops_keep_each_threads_registers_and_reconverge():
    body = """
        add.u32 %r0, %i, 1; mov.u32 %r1, 0; mov.u32 %r5, %r0;
    again:
        setp.eq.u32 %p0, %r0, 1; @%p0 bra done;
        and.b32 %r2, %r0, 1; setp.eq.u32 %p1, %r2, 0; @%p1 bra even;
        mad.lo.u32 %r0, %r0, 3, 1; bra next;
    even:
        shr.u32 %r0, %r0, 1;
    next:
        add.u32 %r1, %r1, 1; bra again;
    done:
        activemask.b32 %r3;
        st.global.u32 [%e0], %r1; st.global.u32 [%e1], %r3; st.global.u32 [%e2], %r5;
    """

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    steps, active, copy = run(body, zeros(128), zeros(128), zeros(128), grid=2, block=64)
    assert steps.tolist() == [collatz(n) for n in range(1, 129)]
    assert (active == 0xFFFFFFFF).all()
    assert copy.tolist() == list(range(1, 129))


def test_a_guarded_instruction_leaves_the_other_threads_alone():
    body = """
        mov.u32 %r0, 7; setp.lt.u32 %p0, %t, 3;
        @%p0 ld.global.u32 %r0, [%e0];
        @!%p0 add.u32 %r0, %r0, %t;
        setp.eq.u32 %p1, %t, 4; @%p1 ret;
        st.global.u32 [%e1], %r0;
    """
    _, out = run(body, np.array([50, 51, 52], np.uint32), zeros(6), block=6)
    assert out.tolist() == [50, 51, 52, 10, 0, 12]


def test_working_memory_grows_with_neither_the_grid_nor_the_code():
    stages = [
        f"{{ .reg .b64 %x; mad.wide.u32 %x, %i, {n}, %d0; and.b32 %r1, %i, {1 << n % 8}; "
        f"setp.eq.u32 %p0, %r1, 0; @%p0 bra skip; add.u64 %d0, %x, 1; skip: }}"
        for n in range(200)
    ]
    for code, grid in ((stages, WAVE_LANES // 256), (stages[:2], 8192)):
        body = "mov.u64 %d0, 0;" + "\n".join(code) + "red.global.add.u64 [%a0], %d0;"
        run(body, zeros(2), grid=1, block=256)  # so that imports and tables don't count
        tracemalloc.start()
        try:
            run(body, zeros(2), grid=grid, block=256)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 8 << 20


def test_a_spin_lock_admits_one_thread_at_a_time():
    body = """
    spin:
        atom.global.cas.b32 %r0, [%a0], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.volatile.global.u32 %r1, [%a1]; st.global.u32 [%e2], %r1;
        add.u32 %r1, %r1, 1; st.volatile.global.u32 [%a1], %r1;
        membar.gl; atom.global.exch.b32 %r0, [%a0], 0;
    """
    lock, count, order = run(body, zeros(1), zeros(1), zeros(144), grid=3, block=48)
    assert (lock[0], count[0]) == (0, 144)
    assert order.tolist() == list(range(144))


def hand_off(load, producer):
    return f"""
        setp.eq.u32 %p0, %i, {producer}; @%p0 bra produce;
    wait:
        {load} %r0, [%a0]; setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
        ld.global.u32 %r1, [%a0+4]; st.global.u32 [%e1], %r1; ret;
    produce:
        st.global.u32 [%a0+4], 42; st.global.u32 [%e1], 42;
        fence.acq_rel.gpu; st.volatile.global.u32 [%a0], 1;
    """


@pytest.mark.parametrize("blocks", [1, 3, 2 * WAVE_LANES // 64 + 1])
@pytest.mark.parametrize(
    "load", ["ld.volatile.global.u32", "ld.acquire.gpu.global.u32", "membar.gl; ld.global.u32"]
)
def test_threads_can_wait_for_a_flag_from_the_last_thread(load, blocks):
    threads = 64 * blocks
    config = {"grid": blocks, "block": 64, "checks": "membar" not in load}  # that one is a race
    _, out = run(hand_off(load, threads - 1), zeros(2), zeros(threads), **config)
    assert (out == 42).all()


def test_a_wait_on_a_plain_load_is_reported():
    with pytest.raises(BarrierError, match=r"threads 0-62: in a loop that has no .* k\.ptx:3"):
        run(hand_off("ld.global.u32", 63), zeros(2), zeros(64), block=64)


def test_waiting_for_a_block_that_a_gpu_could_not_have_started_is_a_deadlock():
    body = hand_off("ld.volatile.global.u32", 300 * 1024 - 1)
    with pytest.raises(BarrierError, match="36 more blocks can't start"):
        run(body, zeros(2), zeros(300 * 1024), grid=300, block=1024)


@pytest.mark.parametrize("cooperative", [True, False])
def test_a_grid_barrier_made_of_atomics(cooperative):
    blocks = WAVE_LANES // 256 + 6
    body = f"""
        st.global.u32 [%e1], %i; bar.sync 0;
        setp.ne.u32 %p0, %t, 0; @%p0 bra join;
        membar.gl; red.global.add.u32 [%a0], 1;
    wait:
        atom.global.add.u32 %r0, [%a0], 0; setp.lt.u32 %p1, %r0, {blocks}; @%p1 bra wait;
    join:
        bar.sync 0;
        sub.u32 %r1, {blocks * 256 - 1}, %i; mad.wide.u32 %d0, %r1, 4, %a1;
        ld.global.u32 %r2, [%d0]; st.global.u32 [%e2], %r2;
    """
    arrays = zeros(1), zeros(blocks * 256), zeros(blocks * 256)
    out = run(body, *arrays, grid=blocks, block=256, cooperative=cooperative)[2]
    assert (out == np.arange(blocks * 256)[::-1]).all()


def test_a_cooperative_grid_must_fit_the_device():
    with pytest.raises(InvalidConfigError, match="can have 264 blocks"):
        run("ret;", grid=265, block=1024, cooperative=True)


def test_polling_for_what_never_comes_is_a_deadlock_even_if_it_counts_its_turns():
    body = """
        mov.u32 %r1, 0; setp.ge.u32 %p0, %t, 2; @%p0 bra join;
    wait:
        ld.volatile.global.u32 %r0, [%a0]; add.u32 %r1, %r1, 1; st.global.u32 [%a0+4], 5;
        setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
        st.global.u32 [%a0], %r1;
    join:
        bar.sync 0;
    """
    with pytest.raises(BarrierError) as caught:
        run(body, zeros(2), block=64)
    assert str(caught.value).splitlines() == [
        "deadlock in kernel k: no thread can make progress",
        "in block (0, 0, 0):",
        "  threads 0-1: polling memory that nothing changes at k.ptx:3",
        "  threads 2-63: waiting for other threads in bar.sync at k.ptx:7",
    ]


@pytest.mark.parametrize(
    "advance",
    [
        "add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 700;",
        "mov.u64 %d0, %globaltimer; setp.lt.u64 %p0, %d0, 700000;",
        "atom.global.add.u32 %r1, [%a0+4], 1; setp.lt.u32 %p0, %r1, 700; mov.u32 %r1, 0;",
    ],
)
def test_polling_that_gives_up_is_not_a_deadlock(advance):
    body = f"""
        mov.u32 %r1, 0;
    wait:
        ld.volatile.global.u32 %r0, [%a0]; {advance}
        setp.eq.and.u32 %p0, %r0, 0, %p0; @%p0 bra wait;
        st.global.u32 [%a0], 9;
    """
    assert run(body, zeros(2))[0][0] == 9


def test_a_trap_comes_before_the_trouble_that_its_threads_absence_causes():
    body = """
        setp.eq.u32 %p0, %i, 37; @%p0 bra fault;
        st.global.u32 [%a0+400], 1; ret;
    fault:
        atom.global.cas.b32 %r0, [%a0], 0, 1; setp.ne.u32 %p1, %r0, 0; @%p1 bra stop;
        st.global.u32 [%a0+4], %i;
    stop:
        trap;
    """
    with pytest.raises(KernelError) as caught:
        run(body, zeros(2), grid=2, block=32)
    assert type(caught.value) is KernelError
    assert str(caught.value).startswith(
        "k.ptx:7: the kernel executed a trap, in kernel k, block (1, 0, 0), thread (5, 0, 0)"
    )


def test_an_interrupt_says_where_the_kernel_was(monkeypatch):
    def interrupt(wave):
        raise KeyboardInterrupt

    monkeypatch.setitem(_special.FIXED, ".%smid", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        run("mov.u32 %r0, 0;\nagain:\nmov.u32 %r0, %smid; bra again;")
    assert caught.value.__notes__ == [
        "kernel k was at k.ptx:3, running 1 block from block (0, 0, 0)"
    ]
