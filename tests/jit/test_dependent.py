"""Programmatic dependent launch: the waits that kaio adds, and the simulator's reports."""

import re

import pytest

import kaio
from kaio import Array, Const, RaceError, i32
from kaio.grid import launch_dependents, wait_for_dependencies
from kaio.runtime._backends._simulator import SimulatorEntry
from tests.ops.compiled import forget_plans

SIZE = 64
WAIT, SIGNAL = "griddepcontrol.wait", "griddepcontrol.launch_dependents"


@kaio.kernel(block=SIZE)
def add_one(x: Array[i32], y: Array[i32], delay: i32 = 0):
    """y = x + 1, late."""
    for _ in range(delay):
        kaio.asm("nanosleep.u32", kaio.u32(10_000))
    y[kaio.thread_idx.x] = x[kaio.thread_idx.x] + 1


@kaio.kernel(block=SIZE)
def add_early(early: Array[i32], x: Array[i32], y: Array[i32], signals: Const[bool] = False):
    if signals:
        launch_dependents()
    value = early[kaio.thread_idx.x]
    wait_for_dependencies()
    y[kaio.thread_idx.x] = x[kaio.thread_idx.x] + value


@kaio.kernel(block=SIZE)
def clear_early(x: Array[i32]):
    x[kaio.thread_idx.x] = 0
    wait_for_dependencies()


@kaio.kernel(block=SIZE)
def leave(n: i32):
    launch_dependents()
    if n == 0:
        return
    wait_for_dependencies()
    print(n)


def dependent(kernel, **settings):
    return kernel.configure(1, dependent=True, **settings)


def zeros(device, count):
    return [device.alloc_zeros(SIZE, i32) for _ in range(count)]


@pytest.fixture
def sim():
    (device := kaio.Device("sim")).synchronize()
    return device


@pytest.fixture
def launches(monkeypatch):
    """Whether each launch on a simulator is dependent, and its PTX."""
    found, prepare = [], SimulatorEntry.prepare

    def note(entry, shape):
        found.append((shape.dependent, entry._image.text))
        return prepare(entry, shape)

    monkeypatch.setattr(SimulatorEntry, "prepare", note)
    return found


@pytest.mark.parametrize("how", ["default", "stream", "graph"])
def test_a_chain_keeps_its_order(device, how):
    """Each kernel overwrites what the one before reads. One of them returns ahead of its wait."""
    a, b = zeros(device, 2)
    delay, stream = 0 if str(device).startswith("sim") else 20, device.create_stream()

    def chain():
        dependent(add_one)(a, b, delay)
        dependent(leave, device=device)(0)
        dependent(add_one)(b, a, 0)

    chain()
    with {"default": device.stream, "stream": stream, "graph": device.capture()}[how] as scope:
        for _ in range(3):
            chain()
    if how == "graph":
        scope.replay()
    assert (a.to_host() == 8).all() and (b.to_host() == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("cluster", [None, 1])
def test_a_dependent_kernel_starts_early(hopper, in_graph, cluster):
    @kaio.kernel(block=1)
    def listen(flag, heard):
        launch_dependents()
        for _ in kaio.range(100_000):
            if kaio.atomic.add(flag, 0, 0):
                heard[0] += 1
                return
            kaio.asm("nanosleep.u32", kaio.u32(1000))

    @kaio.kernel(block=1)
    def call(flag):
        kaio.atomic.add(flag, 0, 1)
        wait_for_dependencies()
        flag[0] = 0

    def both():
        listen[1, 1](flag, heard)
        dependent(call, cluster=cluster)(flag)

    flag, heard = zeros(hopper, 2)
    both()  # this compiles
    before = heard.to_host()[0]
    if in_graph:
        with hopper.capture() as graph:
            both()
    for _ in range(3):
        graph.replay() if in_graph else both()
    assert heard[0] == before + 3


@pytest.mark.sim
def test_the_wait_comes_before_all_global_memory_and_after_the_set_up(sim, launches):
    a = kaio.Device("sim", gpu_code=True).alloc_zeros((64, 64), kaio.f16)
    kaio.ops.matmul(a, a)
    dependent(add_one)(*zeros(sim, 2))
    for is_dependent, text in launches:
        before, after = text.split(WAIT)
        assert is_dependent and SIGNAL in after and ".nc" not in text
        assert not re.search(r"(ld|st)\.global|cp\.async", before) and "mbarrier.init" not in after


@pytest.mark.sim
def test_other_launches_keep_their_code(sim, launches):
    @kaio.kernel(block=SIZE)
    def by_hand(x, y):
        wait_for_dependencies()
        launch_dependents()
        y[kaio.thread_idx.x] = x[kaio.thread_idx.x]

    add_one[1, SIZE](*zeros(sim, 2))
    for kernel in (add_one, by_hand):
        dependent(kernel)(*zeros(kaio.Device("sim:sm_80"), 2))
    for is_dependent, text in launches:
        assert not is_dependent and "griddepcontrol" not in text and ".nc" in text
    dependent(add_one, cooperative=True)(*zeros(sim, 2))
    assert not launches[-1][0]


@pytest.mark.sim
def test_only_short_ops_are_dependent(sim, monkeypatch):
    found = []
    monkeypatch.setattr(
        "kaio._operators._plan.Plan._launcher",
        lambda plan, kernel, grid, settings: (
            found.append("dependent" in settings) or (lambda *_: 0)
        ),
    )
    small, wide, tall = (
        sim.alloc_empty(x, kaio.f16) for x in [(3, 1 << 14), (1 << 14,) * 2, (999, 4096)]
    )
    try:
        kaio.ops.rms_norm(small)
        assert found.pop()
        kaio.ops.rms_norm(tall)
        kaio.ops.matmul(small, wide)
        kaio.ops.matmul(*sim.alloc_empty((2, 1024, 1024), kaio.f32))
        assert found and not any(found)
    finally:
        forget_plans()


@pytest.mark.sim
def test_an_early_read_of_what_the_earlier_kernel_writes(sim):
    a, b, c = zeros(sim, 3)
    add_one[1, SIZE](a, b)
    dependent(add_early)(a, b, c)
    with pytest.raises(RaceError, match=r"reads early\[0\] before its wait.*add_early") as error:
        dependent(add_early)(c, a, b)
    assert "value = early[" in str(error.value) and "wait_for_dependencies" in str(error.value)


@pytest.mark.sim
def test_an_early_write_of_what_it_reads(sim):
    whole = sim.alloc_zeros(3 * SIZE, i32)
    a, b, c = whole[0::3], whole[1::3], whole[2::3]
    add_one[1, SIZE](a, b)
    dependent(clear_early)(c)
    add_one[1, SIZE](a, b)
    with pytest.raises(
        RaceError, match=r"writes x\[0\] before its wait.*add_one may still be using"
    ):
        dependent(clear_early)(a)


@pytest.mark.sim
def test_an_early_write_may_land_in_a_freed_temporary(sim):
    add_one[1, SIZE](*zeros(sim, 2))
    with pytest.raises(RaceError, match="memory of a freed array"):
        dependent(clear_early)(sim.alloc_empty(SIZE, i32))


@pytest.mark.sim
def test_an_early_signal_exposes_the_kernel_before_last(sim):
    def chain(signals):
        add_one[1, SIZE](a, b)
        dependent(add_early)(a, a, c, signals)
        dependent(add_early)(b, c, d)

    a, b, c, d = zeros(sim, 4)
    chain(signals=False)
    with pytest.raises(RaceError, match="earlier kernel add_one"):
        chain(signals=True)


@pytest.mark.sim
def test_a_wait_a_copy_or_a_graphs_edge_ends_the_overlap(sim):
    a, b, c = zeros(sim, 3)
    with sim.capture() as first:
        add_one[1, SIZE](a, b)
    with sim.capture() as second:
        dependent(add_early)(b, a, c)
    with sim.capture() as both:
        add_one[1, SIZE](a, b)
        dependent(add_early)(b, a, c)
    for end in (sim.synchronize, a.to_host, sim.stream.record().synchronize, first.replay):
        add_one[1, SIZE](a, b)
        end()
        dependent(add_early)(b, a, c)
    add_one[1, SIZE](a, b)
    second.replay()
    with pytest.raises(RaceError, match="before its wait"):
        both.replay()


@pytest.mark.sim
@pytest.mark.parametrize("order", ["barrier", "mbarrier", None])
def test_one_thread_may_wait_for_the_others(sim, order):
    @kaio.kernel(block=SIZE)
    def follow(x, y):
        done = kaio.mbarrier(1)
        if kaio.thread_idx.x == 0:
            wait_for_dependencies()
            done.arrive()
        if order == "barrier":
            kaio.barrier()
        elif order:
            done.wait(0)
        y[kaio.thread_idx.x] = x[kaio.thread_idx.x]

    a, b = zeros(sim, 2)
    add_one[1, SIZE](a, b)
    if order:
        dependent(follow)(b, a)
        assert (a.to_host() == 1).all()
    else:
        with pytest.raises(RaceError, match=r"reads x\[1\] before its wait"):
            dependent(follow)(b, a)


def test_a_wait_in_a_loop_is_refused():
    @kaio.kernel
    def looping(x: Array[i32]):
        for n in range(len(x)):
            wait_for_dependencies()
            x[n] = n

    with pytest.raises(kaio.CompileError, match="before the loop"):
        looping.ptx("sm_90")


def loaded(device, code):
    return device.load_ptx(f"""
        .version 8.0
        .target sm_90
        .address_size 64
        .visible .entry read(.param .u64 x) {{
            .reg .b64 %x;
            .reg .b32 %r;
            .reg .pred %never;
            ld.param.u64 %x, [x];
            setp.eq.u64 %never, %x, 0;
            {code}
            st.global.u32 [%x+4], %r;
            ret;
        }}
    """).function("read")


@pytest.mark.sim
@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("ld.global.u32 %r, [%x];", kaio.InvalidConfigError, "finds no griddepcontrol.wait"),
        (f"ld.global.u32 %r, [%x]; {WAIT};", RaceError, "before its wait"),
        (f"{WAIT}; ld.global.nc.u32 %r, [%x];", RaceError, "through the read-only cache"),
        (f"@!%never ret; {WAIT}; mov.u32 %r, 0;", RaceError, "ended with no griddepcontrol.wait"),
    ],
)
def test_mistakes_in_loaded_code(sim, code, error, message):
    function, (a, b) = loaded(sim, code), zeros(sim, 2)
    add_one[1, SIZE](a, b)
    with pytest.raises(error, match=message):
        dependent(function, block=1)(b)


def test_loaded_code_that_waits(hopper):
    function, (a, b) = loaded(hopper, f"{WAIT}; ld.global.u32 %r, [%x];"), zeros(hopper, 2)
    a.copy_from([6] * SIZE)
    dependent(add_one)(a, b)
    dependent(function, block=1)(b)
    assert b[1] == 7


@pytest.mark.sim
def test_tuned_kernels_and_custom_ops_take_the_option(sim, launches):
    torch = pytest.importorskip("torch")
    import kaio.torch

    dependent(kaio.autotune([{"signals": False}])(add_early))(*zeros(sim, 3))
    assert launches.pop()[0]
    op = kaio.torch.custom_op(add_one, grid=1, dependent=True, outputs={"y": "x"})
    assert op(torch.zeros(SIZE, dtype=torch.int32)).all() and launches.pop()[0]
