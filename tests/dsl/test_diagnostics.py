"""Whatever a kernel can't do is a CompileError. The messages are held in a snapshot."""

import contextlib
import functools
import random
import re

import numpy as np
import pytest

import kaio
from kaio import Array, f32, i32, u64

MISTAKES = []
HOST_LIST = [1, 2, 3]
HOST_ARRAY = np.arange(4)
host_counter = 0


def mistake(function):
    MISTAKES.append(function)
    return function


def inner(v):
    return v + undefined_name  # noqa: F821


def outer(v):
    return [inner(v) for _ in range(2)] if v > 0 else None


@mistake
def error_inside_helpers(x, y):
    if x[0] > 0:
        y[0] = outer(x[1])


@mistake
def set_on_one_path(x, y):
    if x[0] > 0:
        v = 1
    y[0] = v


@mistake
def set_only_in_a_loop(x, y):
    for k in range(x[0]):
        last = k
    y[0] = last


@mistake
def read_before_set(x, y):
    total += x[0]  # noqa: F821


@mistake
def conflicting_types(x, y):
    if x[0] > 0:
        v = x[1]
    else:
        v = y[1]
    y[0] = v


@mistake
def none_on_one_path(x, y):
    best = None
    for k in range(len(x)):
        if best is None or x[k] > best:
            best = x[k]


def sometimes_returns(v):
    if v > 0:
        return v


@mistake
def missing_return_value(x, y):
    y[0] = sometimes_returns(x[0])


@mistake
def returns_a_value(x, y):
    return x[0]


@mistake
def float_into_integers(x, y):
    x[0] = y[0] * 2


@mistake
def float_index(x, y):
    y[len(y) / 2] = 0


@mistake
def literal_too_large(x, y):
    x[0] = 2**40


@mistake
def u64_with_signed(x, y):
    y[0] = u64(x[0]) + x[1]


@mistake
def adding_booleans(x, y):
    y[0] = (x[0] > 0) + (x[1] > 0)


@mistake
def list_indexed_at_run_time(x, y):
    sums = [0, 0, 0]
    for k in range(len(x)):
        sums[k] += x[k]


@mistake
def list_grows_at_run_time(x, y):
    found = []
    if x[0] > 0:
        found.append(1)


@mistake
def set_changes_at_run_time(x, y):
    seen = set()
    for _ in range(x[0]):
        seen.add(1)


@mistake
def written_through_an_alias(x, y):
    a, b = [1], [2]
    chosen = a if x[0] else b
    chosen[0] = 5
    y[0] = a[0]


@mistake
def identity_of_an_alias(x, y):
    a, b = [1], [2]
    y[0] = (a if x[0] else b) is a


@mistake
def host_list_changed_at_run_time(x, y):
    if x[0] > 0:
        HOST_LIST.append(4)


@mistake
def global_assigned_at_run_time(x, y):
    global host_counter
    if x[0] > 0:
        host_counter += 1


@mistake
def captured_array_written(x, y):
    HOST_ARRAY[0] = x[0]


@mistake
def iterator_advanced_at_run_time(x, y):
    numbers = iter(range(100))
    for k in range(x[0]):
        y[k] = next(numbers)


@mistake
def value_leaks_from_a_branch(x, y):
    hidden = functools.partial(print)
    if x[0] > 0:
        hidden.keywords["end"] = x[1]
    y[0] = hidden.keywords["end"]


@mistake
def host_random_numbers_in_a_loop(x, y):
    for k in range(len(y)):
        y[k] = random.random()


@mistake
def run_time_filter(x, y):
    y[0] = len([k for k in range(3) if x[k] > 0])


@mistake
def run_time_comprehension(x, y):
    y[0] = [v for v in x[: int(x[0])]][0]  # noqa: RUF015


def positives(x):
    for k in range(2):
        if x[k] > 0:
            yield x[k]


@mistake
def run_time_branch_in_a_generator(x, y):
    y[0] = sum(positives(x))


@mistake
def except_round_run_time_code(x, y):
    try:
        y[0] = 1 // x[0]
    except BaseException:
        y[0] = 0


@mistake
def jump_out_of_with(x, y):
    with contextlib.nullcontext():
        if x[0] > 0:
            return


@mistake
def raise_at_run_time(x, y):
    if x[0] < 0:
        raise ValueError("negative")


@mistake
def failed_static_assert(x, y):
    assert x.dtype == f32, f"wanted f32, got {x.dtype}"


@mistake
def value_as_a_key(x, y):
    y[0] = {x[0]: 1}.get(3)


@mistake
def value_in_a_percent_format(x, y):
    print("%s" % x[0])  # noqa: UP031


@mistake
def too_many_elements(x, y):
    y[0] = (x[0] + np.arange(100)).max()


@mistake
def numpy_on_an_array(x, y):
    y[0] = np.percentile(x, 5)


@mistake
def index_without_an_axis(x, y):
    y[kaio.thread_idx] = 1


@mistake
def too_many_indices(x, y):
    y[0, 1] = 1


@mistake
def run_time_shared_shape(x, y):
    kaio.shared(f32, kaio.block_dim.x)


@mistake
def allocation_carried_round_a_loop(x, y):
    previous = kaio.local(i32, 2)
    for _ in range(x[0]):
        fresh = kaio.local(i32, 2)
        fresh[0] = previous[1]
        previous = fresh


@mistake
def wrong_type_for_asm(x, y):
    y[0] = kaio.asm("ex2.approx.f32", x[0])


@mistake
def wrong_size_for_bitcast(x, y):
    y[0] = kaio.bitcast(x[0], kaio.f16)


def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


@mistake
def run_time_recursion(x, y):
    y[0] = factorial(x[0])


@mistake
def runaway_unrolling(x, y):
    for _ in kaio.unroll(range(10**9)):
        pass


@mistake
def runaway_nest(x, y):
    for i in kaio.unroll(range(1000)):
        for j in kaio.unroll(range(1000)):
            y[0] += i * j


@mistake
def runaway_comprehension(x, y):
    y[0] = len([k for k in range(10**12)])


@mistake
def a_generator(x, y):
    yield x[0]


@mistake
async def a_coroutine(x, y):
    pass


def message_of(function):
    kernel = kaio.kernel(function).specialize(x=np.zeros(4, np.int32), y=np.zeros(4, np.float32))
    with pytest.raises(kaio.CompileError) as caught:
        kernel.ptx()
    first = function.__code__.co_firstlineno
    # Lines count from the function, so that adding a case does not change the others.
    relative = lambda match: f"{match[1]}{int(match[2]) - first:+}"
    text = str(caught.value).replace(__file__, "FILE")
    return re.sub(r"(FILE:|line )(\d+)", relative, text)


@pytest.mark.parametrize("function", MISTAKES, ids=lambda function: function.__name__)
def test_message(function, snapshot):
    assert message_of(function) == snapshot


def test_a_refused_kernel_leaves_host_state_alone():
    message_of(host_list_changed_at_run_time)
    message_of(global_assigned_at_run_time)
    assert (HOST_LIST, host_counter) == ([1, 2, 3], 0)


def test_every_entry_point_gives_the_same_error():
    @kaio.kernel
    def kernel(x: Array[i32]):
        return x[0]

    messages = set()
    for attempt in (kernel.ptx, kernel.ir, lambda: kernel[1, 1](np.zeros(1, np.int32))):
        with pytest.raises(kaio.CompileError) as caught:
            attempt()
        messages.add(str(caught.value))
    (message,) = messages
    assert message.startswith(f"{__file__}:{kernel.__wrapped__.__code__.co_firstlineno + 2}: ")


def test_a_value_cannot_pass_from_one_kernel_to_another():
    kept = []

    @kaio.kernel
    def first(x: Array[i32]):
        kept.append(x[0])

    @kaio.kernel
    def second(x: Array[i32]):
        x[0] = kept[0]

    first.ptx()
    with pytest.raises(kaio.CompileError, match="in another kernel"):
        second.ptx()


def test_a_missing_feature_names_the_python_line():
    @kaio.kernel
    def kernel(x: Array[f32]):
        a, b, c = (0,) * 4, (0,) * 2, x.load(0, 4)
        x.store(0, kaio.asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", a, b, c))

    assert "mma.sync" in kernel.ptx("sm_80")
    line = kernel.__wrapped__.__code__.co_firstlineno + 3
    expected = f"test_diagnostics.py:{line}: mma.sync.m16n8k16 requires sm_80+, target is sm_70"
    with pytest.raises(kaio.ValidationError, match=re.escape(expected)):
        kernel.ptx("sm_70")


def test_kernel_names_outside_a_kernel():
    with pytest.raises(kaio.CompileError, match="only inside a kernel"):
        kaio.thread_idx.x
