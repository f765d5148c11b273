"""No wait outlasts a fault, in the code that a GPU gets. A mistake here would hang a real one."""

import numpy as np
import pytest

import kaio
from kaio import Array, Const, KernelError, f16, i32
from tests import ptxas
from tests.dsl.tensor_cores.support import sample
from tests.dsl.tensor_cores.test_faults import KERNELS, THREADS

AS_ON_A_GPU = kaio.Device("sim", gpu_code=True)


def at_the_grid_barrier(x, check):
    check()
    kaio.grid.barrier()


def for_a_lock(x, check):
    while kaio.atomic.cas(x, 0, 0, 1, order="acquire") != 0:
        pass
    check()
    kaio.atomic.store(x, 0, 0, order="release")


def for_a_count(x, check):
    check()
    kaio.atomic.add(x, 0, 1)
    is_done = False
    while not is_done:
        for _ in kaio.range(1):
            if kaio.atomic.load(x, 0) == kaio.global_dim.x:
                is_done = True


def with_a_time_out(x, check):
    check()
    kaio.atomic.add(x, 0, 1)
    for _ in kaio.range(2**40):
        if kaio.asm("ld.volatile.global.s32", x) == kaio.global_dim.x:
            break


def round_a_barrier(x, check):
    check()
    while kaio.block.count(True) < kaio.block_dim.x:
        pass


def at_an_mbarrier(x, check):
    everyone = kaio.mbarrier(256)
    check()
    everyone.arrive()
    everyone.wait(0)


def for_the_cluster(x, check):
    check()
    kaio.cluster.sum(1)


def at_a_warpgroups_barrier(x, check):
    check()
    kaio.warpgroup.barrier()
    kaio.barrier()


def for_registers(x, check):
    check()
    if kaio.warpgroup.index() == 0:
        kaio.warpgroup.set_registers(24)
    else:
        kaio.warpgroup.set_registers(232)


def waiting(x: Array[i32], first: i32, last: i32, wait: Const[object]):
    def check():
        assert not first <= kaio.global_idx.x <= last, "a planned fault"

    wait(x, check)


def only_the_fault(launch, *arguments):
    with pytest.raises(KernelError, match="a planned fault") as caught:
        launch(*arguments)
    assert type(caught.value) is KernelError, caught.value


@pytest.mark.parametrize(
    ("wait", "faulty"),
    [
        (at_the_grid_barrier, (0, 0)),
        (at_the_grid_barrier, (256, 511)),
        (for_a_lock, (3, 3)),
        (for_a_count, (300, 300)),
        (with_a_time_out, (300, 300)),
        (round_a_barrier, (5, 5)),
        (at_an_mbarrier, (5, 5)),
        (for_the_cluster, (0, 255)),
        (at_a_warpgroups_barrier, (32, 63)),
        (at_a_warpgroups_barrier, (7, 7)),
        (for_registers, (0, 127)),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_the_others_stop_waiting(wait, faulty):
    options = {"cluster": 2} if wait is for_the_cluster else {"min_blocks": 2}
    kernel = kaio.kernel(block=8 if wait is for_a_lock else 256, **options)(waiting)
    launch = kernel.configure(2, device=AS_ON_A_GPU)
    only_the_fault(launch, np.zeros(1, np.int32), *faulty, wait)
    launch(np.zeros(1, np.int32), -1, -1, wait)


def test_no_thread_passes_a_grid_barrier_that_failed():
    @kaio.kernel
    def step(passed: Array[i32]):
        assert kaio.global_idx.x != 0, "a planned fault"
        kaio.grid.barrier()
        kaio.atomic.add(passed, 0, 1)

    passed = AS_ON_A_GPU.alloc_zeros(1, i32)
    only_the_fault(step[2, 64], passed)
    assert passed.to_host()[0] == 0


@pytest.mark.parametrize("who", ["producer", "warpgroup"])
def test_a_block_that_ends_by_itself_does_not_trap(driver, who):
    a, out = sample(f16, (64, 16)), np.zeros((2, 64, 8), np.float32)
    with pytest.raises(KernelError, match=r"a planned fault.*\n.*fault\"$"):
        KERNELS["unchecked"].configure(2, device=kaio.Device(0))(a, out, THREADS[who], False)


def test_a_block_that_cannot_end_traps(driver):
    launch = kaio.kernel(block=256)(waiting).configure(1, device=kaio.Device(0))
    with pytest.raises(KernelError, match=r"(?s)a planned fault.*The CUDA context is lost"):
        launch(np.zeros(1, np.int32), 32, 63, at_a_warpgroups_barrier)


def test_a_deadlock_is_not_hidden_by_a_fault():
    @kaio.kernel
    def stuck(x: Array[i32]):
        assert kaio.thread_idx.x != 0, "a planned fault"
        kaio.barrier()
        while x[0] == 0:
            pass

    with pytest.raises(kaio.BarrierError, match=r"(?s)a planned fault.*deadlock"):
        stuck.configure(1, 2, device=AS_ON_A_GPU)(np.zeros(1, np.int32))


def test_only_waits_in_kernels_that_can_fail_look_at_the_log():
    @kaio.kernel
    def cannot_fail(x: Array[i32]):
        print(x[1])
        for_a_lock(x, lambda: None)

    @kaio.kernel
    def never_waits(x: Array[i32]):
        for i in range(len(x)):
            assert i < 100
            kaio.atomic.add(x, i, 1)
            kaio.barrier()

    for kernel in (cannot_fail, never_waits):
        assert "ld.relaxed" not in kernel.ptx("sm_90")


@ptxas.required
def test_ptxas_still_moves_the_registers_of_a_kernel_that_can_fail():
    @kaio.kernel(block=256, min_blocks=2)
    def roles(x: Array[i32]):
        waiting(x, x[0], x[1], for_registers)

    succeeded, log = ptxas.run(roles.ptx("sm_90a"), "-v")
    assert succeeded
    assert "setmaxnreg" not in log
