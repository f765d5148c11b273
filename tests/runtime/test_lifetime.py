"""What is freed when, and what is said of things that are gone."""

import gc
import os
import threading

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, i32
from tests.runtime.support import add, fill, run_python


def used(device):
    gc.collect()
    device.synchronize()
    return device.memory().used


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.to_host(),
        lambda x: x[0],
        lambda x: x.copy(),
        lambda x: x.copy_from([1, 2]),
        lambda x: x.__dlpack__(),
        lambda x: fill[1, 2](x, 1),
    ],
)
def test_use_after_free(either, use):
    whole = either.alloc_zeros(4, i32)
    view = whole[:2]
    use(view)
    before = used(either)
    whole.free()
    whole.free()
    with pytest.raises(ArgumentError, match="was freed"):
        use(view)
    assert "freed" in repr(view)
    assert used(either) == before - 16


def test_memory_is_counted_and_given_back(either):
    before = used(either)
    x = either.alloc_empty(1 << 26, kaio.u8)
    memory = either.memory()
    assert before + x.nbytes == memory.used <= memory.reserved
    assert memory.free <= either.info().total_memory - x.nbytes
    del x
    either.trim_memory()
    assert either.memory().used == before
    assert either.memory().reserved < memory.reserved


def test_threads_share_buffers_and_leave_nothing_behind(either):
    @kaio.kernel
    def count(x: Array[i32], total: Array[i32]):
        kaio.atomic.add(total, 0, x[0])

    total, errors = either.alloc_zeros(1, i32), []
    count[1, 1](either.alloc_zeros(1, i32), total)
    before = used(either)

    def work(index):
        try:
            with either.create_stream() if index % 2 else either.stream:
                for _ in range(25):
                    x = either.alloc_zeros(1, i32)
                    fill[1, 1](x, index)
                    count[1, 1](x, total)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors
    assert total.to_host().tolist() == [25 * sum(range(8))]
    assert used(either) == before


def test_an_empty_buffer_has_no_memory_and_does_all_that_others_do(either):
    before, x = used(either), either.alloc_zeros((0, 3), i32)
    x.copy_from(np.zeros((0, 3), np.int32))
    x.copy_to(np.zeros((0, 3), np.int32))
    add[1, 1](x.reshape(0), x.copy().reshape(0))
    assert (x.to_host().shape, x.nbytes, used(either)) == ((0, 3), 0, before)


@pytest.mark.gpu
def test_a_fault_is_reported_once_and_the_exit_is_quiet():
    result = run_python(
        """
        import kaio
        from tests.runtime.test_module import SCALE
        gpu = kaio.Device(0)
        module = gpu.load_ptx(SCALE)
        with gpu.capture() as graph:
            x = gpu.alloc_zeros(4, kaio.f32)
        kept = gpu.alloc_pinned(4, kaio.f32), gpu.create_stream().record(), x.__dlpack__()
        module.function("scale")[1, 1](1.0, None, 0)
        try:
            module.close()
        except kaio.CudaError as error:
            print(error.code, module)
        del gpu, graph
        x.to_host()
        """,
        status=1,
    )
    assert result.stdout == "700 <Module on cuda:0: scale>\n"
    assert result.stderr.count("Traceback") == 1
    assert "an earlier kernel faulted" in result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("early_wrapper")
def test_a_forked_child_is_told_to_spawn_and_frees_nothing(gpu):
    x = gpu.alloc_from([1, 2], i32)
    for value in (3, 4):
        fill[1, 2](x, value)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for call in (x.to_host, lambda: gpu.alloc_zeros(1, i32), kaio.Device.count):
                with pytest.raises(kaio.CudaError, match="spawn"):
                    call()
            if gpu._backend._loader.launch_ex:  # only a real driver notices the fork in a launch
                with pytest.raises(kaio.CudaError, match="spawn"):
                    fill[1, 2](x, 5)
            x.free()
            os.write(writer, b"told")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(writer)
    with os.fdopen(reader) as answer:
        assert answer.read() == "told"
    assert x.to_host().tolist() == [4, 4]


@pytest.mark.gpu
def test_the_visible_gpus_can_be_chosen_after_import():
    run_python("""
        import os, kaio, tests.runtime.support
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        assert kaio.Device.count() == 0
    """)


@pytest.mark.gpu
def test_an_array_of_more_than_2_to_the_32_elements(device):
    @kaio.kernel
    def number(x: Array[kaio.u8]):
        i = kaio.global_idx.x
        if i < len(x):
            x[i] = kaio.u8(i % 251)

    @kaio.kernel
    def count_wrong(rows: kaio.Array2D[kaio.u8], wrong: Array[kaio.u64]):
        row, column = divmod(kaio.global_idx.x, rows.shape[1])
        if rows[row, column] != kaio.global_idx.x % 251:
            kaio.atomic.add(wrong, 0, 1)

    size = 2**32 + 2**20
    x, wrong = device.alloc_zeros(size, kaio.u8), device.alloc_zeros(1, kaio.u64)
    number.over(size)(x)
    x[-1:].copy_from([255])
    count_wrong.over(size)(x.reshape(-1, 2**20), wrong)
    assert wrong.to_host().tolist() == [1]
    for part in (np.s_[2**31 - 2 : 2**31 + 2], np.s_[2**32 - 2 : 2**32 + 2], np.s_[-2 :: -(2**29)]):
        assert x[part].to_host().tolist() == [i % 251 for i in range(size)[part]]
