"""What can't be done with fragments is refused at the user's line, with a way out."""

import inspect

import numpy as np
import pytest

import kaio
from kaio import Array2D, CompileError, block, boolean, f16, f32, i32, warp, warpgroup
from tests.dsl.fragments.support import counting, same


def f(shape=(8, 16), dtype=f32):
    return block.zeros(shape, dtype)


def refusal(function, target="sm_80", threads=256):
    """Return the lines of the message that a function of an array of f32 gets."""

    @kaio.kernel(block=threads)
    def wrong(x: Array2D[f32], y: Array2D[f32]):
        function(*(x, y)[: function.__code__.co_argcount])

    with pytest.raises(CompileError) as caught:
        wrong.ptx(target)
    return str(caught.value)


def marked(function, mark):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if mark in line)


def assign(fragment):
    fragment[0] = 1


# fmt: off
MISTAKES = [
    (lambda x: f() + f(8), "(8, 16) and (8,) don't broadcast", "[:, None]"),
    (lambda x: np.where(f(3) > 0, f(), 0), "don't broadcast", "equal or 1"),
    (lambda x: np.broadcast_to(f(), (1, 16)), "can't be broadcast to (1, 16)", ""),
    (lambda x: f() + warp.zeros(16), "held by different teams", "shared memory"),
    (lambda x: f() @ warpgroup.zeros((16, 8)), "held by different teams", "one team"),
    (lambda x: f() + x, "goes with fragments and numbers", "load or from_threads"),
    (lambda x: 1 if f() > 0 else 0, "one number or truth is needed", ".any()"),
    (lambda x: max(f(), f()), "one number or truth is needed", "np.maximum"),
    (lambda x: float(f()), "one number or truth is needed", ".astype"),
    (lambda x: print(f()), "can't print the whole", ".for_each(print)"),
    (lambda x: np.sort(f()), "np.sort is not available for fragments", "take_along_axis"),
    (lambda x: block.zeros(len(x)), "must be known at compile time", "Const"),
    (lambda x: block.zeros((0, 4)), "1 to 262,144 elements", ""),
    (lambda x: block.zeros((1024, 1024)), "1 to 262,144 elements", "Loop over parts"),
    (lambda x: block.arange(len(x)), "a bound of arange must be known", "add a run-time start"),
    (lambda x: block.arange(5, 5), "1 to 262,144 elements", ""),
    (lambda x: block.full(4, 0.5, i32), "would drop its fraction", ""),
    (lambda x: block.load(x, (0, 0), (512, 256)), "takes 512 registers", "more threads"),
    (lambda x: f((256, 16), f16) @ f((16, 256), f16), "at most 232 can be", "more threads"),
    (lambda x: block.load(x, 0, 4), "a place in it is a tuple of 2, not 0", ""),
    (lambda x: block.load(x, (0, 0.5), 4), "must be an integer", ""),
    (lambda x: block.load(x, (0, 0), (2, 2, 2)), "of 3 axes doesn't fit x", "f[:, 0]"),
    (lambda x: block.load(kaio.local(f32, 4), 0, 4), "a global or shared array or a tile", ""),
    (lambda x: block.load(x, (0, block.arange(4)), 4), "must be an integer", ""),
    (lambda x: block.gather(x, block.arange(4)), "needs an index for each", "rows[:, None]"),
    (lambda x: block.gather(x, (0, f(4))), "an index must be an integer", ""),
    (lambda x: block.gather(x, (0, 1)), "needs a fragment of the block", "Index the array"),
    (lambda x: f(4).store(x, (-1, 0)), "doesn't count from the end", "x[-1]"),
    (lambda x: f().store(kaio.shared(i32, (8, 16))), "drop its fractions", ".astype(i32)"),
    (lambda x: f().store(x, mask=f()), "a mask is of booleans", "mask != 0"),
    (lambda x: f(4).store(x, mask=f((2, 4)) > 0), "a mask of the shape (2, 4) doesn't fit", ""),
    (lambda x: f().store(x, reduce="mul"), "the reduction can't be 'mul'", "'add'"),
    (lambda x: x[block.arange(4)], "an index must be an integer", "gather"),
    (lambda x: x.__setitem__(0, f(4)), "can't assign", ".store(x, at)"),
    (lambda x: kaio.random.uniform(1, block.arange(4)), "must be an integer", ".map"),
    (lambda x: np.linalg.inv(f((4, 4))), "np.linalg.inv is not available", ""),
    (lambda x: f()[8], "index 8 is out of bounds", ""),
    (lambda x: f()[0, 0, 0], "too many indices", ""),
    (lambda x: f()[: len(x)], "needs constant bounds", "np.take_along_axis"),
    (lambda x: f()[3:3], "is empty", ""),
    (lambda x: f(4)[f(4) > 0], "an index must be an integer", ""),
    (lambda x: f().reshape(5, -1), "reshape", ""),
    (lambda x: f().transpose(0, 0), "are no order of those", ""),
    (lambda x: f().sum(2), "must be -2 to 1, not 2", ""),
    (lambda x: f().sum((0, 0)), "none twice", ""),
    (lambda x: np.concatenate([f(), f((8, 8))]), "can't be joined along axis 0", "must be equal"),
    (lambda x: np.stack([f(), 1]), "only fragments can be joined", ""),
    (lambda x: np.take_along_axis(f(), block.arange(4), 1), "a fragment of 2 axes", ""),
    (lambda x: f() @ f(), "the inner sizes are 16 and 8", ""),
    (lambda x: f() @ x, "is multiplied with a fragment", ""),
    (lambda x: kaio.dot(f(), f().T, x), "sums must be a fragment", ""),
    (lambda x: f(dtype=boolean) @ f(dtype=boolean).T, "booleans can't be", ".astype(i8)"),
    (lambda x: np.dot(f((2, 8, 8)), f()), "one or two axes", "a @ b"),
    (lambda x: f().map(3), "map takes a function first", ""),
    (lambda x: f().map(lambda v: "a"), "must return a number", ""),
    (lambda x: f().map(lambda v: block.arange(4).sum()), "can't use fragments", "operand"),
    (lambda x: f().reduce(lambda a, b: (a, b)), "must return a number", ""),
    (lambda x: f().scan(max, others=[f(4)]), "fragments of the shape (8, 16)", ""),
    (lambda x: f(4).reduce_rows(max), "is for a matrix", ".reduce"),
    (lambda x: f().to_threads(), "for each of the 256 threads", ".for_each"),
    (lambda x: block.uniform(f()), "uniform", ""),
    (lambda x: kaio.range(4, stages=0), "stages must be a constant from 1 to 16", ""),
    (lambda x: kaio.range(4, stages=len(x)), "stages must be a constant", ""),
    (lambda x: block.load(x, (kaio.thread_idx.x, 0), 4), "may differ between", "block.uniform"),
    (lambda x: block.load(x[warp.index()], 0, 4), "may differ between", "block.uniform"),
    (lambda x: warpgroup.full(4, warp.index()), "may differ between", "warpgroup.uniform"),
    (lambda x: warp.zeros(4) + x[0, warp.lane()], "may differ between", "warp.from_threads"),
    (lambda x: f() * warp.load(x, (warp.index(), 0), 4).sum(), "may differ", "block.uniform"),
]
# fmt: on


@pytest.mark.parametrize(("mistake", "says", "way_out"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_the_error_says_what_where_and_how_to_go_on(mistake, says, way_out):
    message = refusal(mistake)
    assert message.startswith(f"{__file__}:{mistake.__code__.co_firstlineno}: ")
    assert says in message.partition("\n")[0]
    # The message quotes the line from this table, which has the expected words too.
    assert way_out in "\n".join(e for e in message.splitlines() if "lambda x:" not in e)


def test_a_fragment_cannot_be_changed():
    message = refusal(lambda x: assign(f()))
    assert f"{__file__}:{marked(assign, '= 1')}: a fragment can't be changed" in message
    assert "np.where" in message


@pytest.mark.parametrize(
    ("team", "threads", "says"),
    [
        (block, None, "block="),
        (block, 48, "whole warps of 32, not 48"),
        (warpgroup, 64, "128 threads or more"),
    ],
)
def test_a_team_is_whole_warps_of_a_declared_block(team, threads, says):
    assert says in refusal(lambda x: team.zeros(4), threads=threads)


def under_a_branch(x):
    if kaio.thread_idx.x < 32:  # parts
        block.load(x, (0, 0), 4).store(x)  # refused


def after_a_return(x):
    if x[0, kaio.thread_idx.x] > 0:  # parts
        return
    block.load(x, (0, 0), 4).store(x)  # refused


def in_a_loop_of_each_threads_own(x):
    for n in range(kaio.thread_idx.x, len(x), 256):  # parts
        block.load(x, (0, 0), 4).store(x)  # refused
        x[n, 0] = 0


def after_a_break(x):
    for n in range(len(x)):
        if x[n, warp.lane()] > 0:  # parts
            break
        warp.load(x, (n, 0), 4).store(x)  # refused


def in_one_warp_of_the_block(x):
    values = block.load(x, (0, 0), 4)
    if warp.index() == 0:  # parts
        x[0, 0] = values.sum()  # refused


@pytest.mark.parametrize(
    "function",
    [
        under_a_branch,
        after_a_return,
        in_a_loop_of_each_threads_own,
        after_a_break,
        in_one_warp_of_the_block,
    ],
)
def test_a_path_that_may_diverge_names_the_branch(function):
    message = refusal(function)
    assert message.startswith(f"{__file__}:{marked(function, '# refused')}: the whole ")
    assert f"may part at line {marked(function, '# parts')} " in message
    assert "np.where or mask=" in message and ".uniform(...)" in message


def test_a_number_that_a_divergent_branch_chose_may_differ():
    def chosen(x):
        row = 0
        if x[0, kaio.thread_idx.x] > 0:
            row = 1
        block.load(x, (row, 0), 4).store(x)  # refused

    message = refusal(chosen)
    assert message.startswith(f"{__file__}:{marked(chosen, '# refused')}: ")
    assert "must pass the same numbers" in message


def test_paths_that_the_team_takes_together_are_allowed():
    @kaio.kernel(block=64)
    def together(x, flags, out):
        if kaio.thread_idx.x == 0:
            out[2, 0] = -1
        values = block.load(x, 0, 8)
        if flags[kaio.block_idx.x] and values.max() > 0 and block.any(kaio.thread_idx.x == 5):
            values.store(out, (0, 0))
        if warp.index() == 1:
            warp.load(x, warp.index(), 8).store(out, (1, 0))

    out = np.zeros((3, 8), np.float32)
    together[1, 64](counting(9), np.array([True]), out)
    same(out, [range(1, 9), range(2, 10), [-1] + [0] * 7])


@pytest.mark.parametrize("team", [block, warpgroup, warp], ids=["block", "warpgroup", "warp"])
def test_uniform_is_a_promise_that_is_checked(team):
    @kaio.kernel(block=128, check=True)
    def promise(rows, x, out):
        row = team.uniform(rows[kaio.thread_idx.x])
        if row > 0:
            team.load(x, (row, 0), 4).store(out, reduce="max")

    rows, out = np.ones(128, np.int32), np.zeros(4, np.float32)
    promise[1, 128](rows, counting(3, 4), out)
    assert out.tolist() == [5, 6, 7, 8]
    rows[127 if team is warp else slice(96, None)] = 2
    with pytest.raises(kaio.KernelError, match="uniform"):
        promise[1, 128](rows, counting(3, 4), out)


def written(x):
    for n in kaio.range(len(x), stages=2):
        block.load(x, (n, 0), 64).store(x, (n + 1, 0))


def guarded(x, y):
    for n in kaio.range(len(x), stages=2):
        if n % 3:
            block.load(x, (n, 0), 64).store(y, (n, 0))


def left_early(x, y):
    for n in kaio.range(len(x), stages=2):
        if block.load(x, (n, 0), 64).max() > 0:
            break
        f(64).store(y, (n, 0))


def chased(x, y):
    row = 0
    for n in kaio.range(len(x), stages=2):
        values = block.load(x, (row, 0), 64)
        values.store(y, (n, 0))
        row = values.argmax()


def fenced(x, y):
    for n in kaio.range(len(x), stages=2):
        kaio.fence()
        block.load(x, (n, 0), 64).store(y, (n, 0))


def from_shared_memory(x):
    rows = kaio.shared(f32, (4, 64))
    for n in kaio.range(4, stages=2):
        block.load(rows, (n, 0), 64).store(x, (n, 0))


def of_three_axes(x, y):
    for n in kaio.range(len(x), stages=2):
        block.load(x[None], (0, n, 0), (1, 2, 64))[0].store(y, (n, 0))


def without_loads(x):
    for n in kaio.range(len(x), stages=2):
        f(64).store(x, (n, 0))


def without_fragments(x):
    for n in kaio.range(len(x), stages=2):
        x[n, 0] = 0


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (written, "the kernel writes x"),
        (guarded, "inside a run-time branch"),
        (left_early, "can leave it early"),
        (chased, "depends on more than the loop's counter"),
        (fenced, "the kernel has a fence"),
        (from_shared_memory, "is in shared memory already"),
        (of_three_axes, "more than two axes"),
        (without_loads, "it loads no fragment"),
        (without_fragments, "it loads no fragment"),
    ],
)
def test_stages_that_cannot_be_had_give_the_reason(function, reason):
    first, _, rest = refusal(function).partition("\n")
    assert first.startswith(f"{__file__}:{marked(function, 'stages=')}: this loop can't have 2 ")
    assert reason in first
    assert "Leave out stages=" in rest


def test_stages_are_refused_at_a_launch_that_writes_the_source(device):
    @kaio.kernel(block=32)
    def copy(x, y):
        for n in kaio.range(len(x), stages=2):
            block.load(x, (n, 0), 32).store(y, (n, 0))

    x = device.alloc_from(counting(4, 32))
    with pytest.raises(CompileError, match="overlaps a written array"):
        copy[1, 32](x, x)


def test_stages_that_take_too_much_shared_memory():
    def deep(x, y):
        for n in kaio.range(len(x), stages=16):
            block.load(x, (n, 0), (64, 64)).store(y, (n, 0))

    message = refusal(deep, threads=1024)
    assert message.startswith(f"{__file__}:{marked(deep, 'stages=')}: the fragments need 262144 ")
    assert "fewer stages" in message
