import copy
import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import kaio
from tests.operators import kernels
from tests.operators.kernels import Line, length

torch = pytest.importorskip("torch")
custom_op = kaio.torch.custom_op
same = torch.testing.assert_close


def scale_backward(grad, x, alpha, square):
    return {"x": scale(grad, alpha) * (2 * x if square else 1)}


scale = custom_op(kernels.scale, over=length, outputs={"y": "x"}, backward=scale_backward)
forward_only = custom_op(kernels.scale, over=length, outputs={"y": "x"})
scale_into = custom_op(kernels.scale, grid=lambda c: kaio.cdiv(len(c.x), 32), block=32)
add_to_either = custom_op(kernels.add_to_either, over=lambda c: len(c.a))
reverse_into = custom_op(kernels.reverse, grid=1, block=1)
on_line = custom_op(kernels.on_line, over=length, outputs={"y": "x"})
increment = custom_op(kernels.tuned_increment, grid=kernels.tuned_grid)
histogram = custom_op(
    kernels.histogram,
    over=length,
    outputs={"counts": lambda c: c.x.new_zeros(4), "doubled": "x"},
)


@pytest.fixture
def x(place):
    return torch.arange(1.0, 38.0, device=place)


@pytest.fixture(params=["eager", "compiled"])
def either(request):
    return request.getfixturevalue("compiled") if request.param == "compiled" else lambda f: f


def test_outputs_scalars_constants_and_defaults(x, either):
    def run(x):
        return scale(x), scale(x.double()[::2], 3, square=True), *histogram(x.int() % 4)

    doubled, squares, counts, twice = either(run)(x)
    same(doubled, 2 * x)
    same(squares, 3 * x.double()[::2] ** 2)
    assert counts.tolist() == [9, 10, 9, 9]
    same(twice, 2 * (x.int() % 4))
    assert [*inspect.signature(scale).parameters] == ["x", "alpha", "square"]


def test_what_is_written_follows_the_constants(x, either):
    def run(a, b):
        before = a + b
        add_to_either(a, b, 1, 0.5)
        add_to_either(a, b[:], first=0, step=1)
        increment(a)
        return before

    a, b = x.clone(), torch.ones_like(x)
    same(either(run)(a, b), x + 1)
    same((a, b), (x + 2.5, x + 3.5))


def test_only_written_tensors_get_a_new_version(x):
    a, b = x.clone(), x.clone()
    add_to_either(a, b, 1, 0)
    assert (a._version > 0, b._version) == (True, 0)


def test_a_write_to_a_saved_tensor_fails_the_backward(x, either):
    weight, saved = x.clone().requires_grad_(), x.clone()
    loss = (weight * saved).sum()
    either(lambda x, y: scale_into(x, y))(x, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_copy_that_is_written_stays_apart_from_its_source(x, compiled):
    def run(x):
        source = x + 1
        target = source.clone()
        reverse_into(source, target)
        return target

    same(compiled(run)(x), (x + 1).flip(0))


def test_equal_tensors_that_are_both_written_stay_apart(x, compiled):
    @kaio.kernel
    def both(a, b):
        a[0] += 1
        b[0] += 2

    op = custom_op(both, grid=1, block=1)

    def run(x):
        a = x + 1
        b = a.clone()
        op(a, b)
        return a[0], b[0]

    assert [each.item() for each in compiled(run)(x)] == [3, 4]


@dataclasses.dataclass(eq=False)
class Shift:
    by: float

    def __call__(self, value):
        return value + self.by


def test_structures_and_functions(x, either):
    def times(factor):
        return lambda value: value * factor

    shift = Shift(2.0)
    run = either(lambda x, function: on_line(x, Line(x, 1.0), function))
    same(run(x, times(2)), 2 * (x * x + 1))
    same(run(x, times(3)), 3 * (x * x + 1))
    same(run(x, shift), x * x + 3)
    inline = either(lambda x, n: on_line(x, Line(x, 0), lambda value: kaio.f32(n) - value))
    same(inline(x, 2), 2 - x * x)
    same(inline(x, 3), 3 - x * x)


def test_what_no_graph_can_hold_runs_between_graphs(x, compiled):
    run = compiled(lambda x, alpha: scale(scale(x), alpha) + 1, fullgraph=False)
    for alpha in 3, 5:
        same(run(x, np.float32(alpha)), 2 * alpha * x + 1)
    with pytest.raises(kaio.ArgumentError, match="needs a gradient"):
        compiled(lambda x: forward_only(x), fullgraph=False)(x.requires_grad_())


def test_dynamic_shapes_and_scalars_compile_once(x, compiled):
    def run(x, step):
        y = scale(x, 1 / len(x))
        add_to_either(y, x, 1, step)
        return y

    run = compiled(run, dynamic=True)
    same(run(x, 5), x / 37 + x + 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        short = x[:20].clone()
        same(run(short, 7), short / 20 + short + 7)


def test_a_symbolic_constant_compiles_again(x, compiled):
    run = compiled(lambda a, b, first: add_to_either(a, b, first - 2, 0), dynamic=True)
    a, b = x.clone(), x.clone()
    run(a, b, 3)
    run(a, b, 2)
    same((a, b), (2 * x, 3 * x))


def test_backward(x, either):
    x.requires_grad_()
    either(lambda x: scale(x + 1, 3.0, square=True).sum())(x).backward()
    same(x.grad, 6 * (x.detach() + 1))


def test_second_derivatives(place):
    x = torch.tensor([0.5, -2.0], dtype=torch.float64, device=place, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: scale(x, 1.5, square=True), x)


def test_only_what_the_backward_names_is_kept(x):
    op = custom_op(kernels.scale, over=length, outputs={"y": "x"}, backward=lambda g: {"x": 2 * g})
    source = x.requires_grad_() * 1
    y = op(source)
    source += 1
    y += 1
    y.sum().backward()
    same(x.grad, torch.full_like(x, 2))


def test_no_gradient_is_dropped(x, either):
    run = either(lambda x: forward_only(x))
    x.requires_grad_()
    with torch.no_grad():
        same(run(x), 2 * x)
    with pytest.raises(Exception, match=r"'x.*' needs a gradient, and this op has no backward"):
        run(x)


@pytest.mark.parametrize("op", [scale, forward_only])
def test_no_tangent_is_dropped(x, op):
    with torch.autograd.forward_ad.dual_level(), pytest.raises(kaio.ArgumentError, match="tangent"):
        op(torch.autograd.forward_ad.make_dual(x, x))


def test_no_gradient_is_lost_in_a_written_argument(x):
    @kaio.kernel
    def twice(x, y, z):
        y[0] = z[0] = x[0]

    op = custom_op(twice, over=1, outputs={"y": "x"}, backward=lambda grad: {"x": grad})
    with pytest.raises(kaio.ArgumentError, match="writes into 'z'"):
        op(x.clone().requires_grad_(), x)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda grad: grad, "must return a dict"),
        (lambda grad: {"y": grad}, "gave no gradient for 'x'"),
        (lambda grad: {"x": grad[1:]}, r"shape \(36,\) for 'x'"),
    ],
)
def test_a_faulty_backward(x, backward, message):
    op = custom_op(kernels.scale, over=length, outputs={"y": "x"}, backward=backward)
    with pytest.raises(kaio.ArgumentError, match=message):
        op(x.requires_grad_()).sum().backward()


def test_opcheck(x):
    assert set(scale.opcheck(x, 3.0).values()) == {"SUCCESS"}


def test_an_exported_program_runs_and_refuses_gradients(x):
    class Model(torch.nn.Module):
        def forward(self, x):
            return forward_only(x) + 1

    program = torch.export.export(Model(), (x,)).module()
    same(program(x), 2 * x + 1)
    with pytest.raises(kaio.ArgumentError, match="needs a gradient"):
        program(x.requires_grad_())


def test_meta_tensors():
    counts, doubled = histogram(torch.empty(9, dtype=torch.int32, device="meta"))
    assert (counts.shape, doubled.shape, doubled.is_meta) == ((4,), (9,), True)


def test_copies(x):
    assert copy.deepcopy(scale) is scale
    same(pickle.loads(pickle.dumps(forward_only))(x), 2 * x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs either over="),
        ({"over": 1, "block": 32}, "Use grid="),
        ({"over": 1, "outputs": ["y"]}, "must be a dict"),
        ({"over": 1, "outputs": {"z": "x"}}, "'z' is no parameter"),
        ({"over": 1, "outputs": {"y": "y"}}, "which is no input"),
        ({"over": 1, "backward": scale_backward}, "no outputs"),
        ({"over": 1, "outputs": {"y": "x"}, "backward": lambda ctx, grad: 0}, "takes 'grad'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(kaio.KaioError, match=message):
        custom_op(kernels.scale, **settings)


def test_bad_calls(x):
    with pytest.raises(kaio.ArgumentError, match="The op makes y itself"):
        scale(x, y=x)
    with pytest.raises(kaio.ArgumentError, match="pass a tensor"):
        scale_into(x, np.zeros(37, np.float32))
    with pytest.raises(kaio.ArgumentError, match="must have rank 1"):
        scale(x[None])
    with pytest.raises(kaio.ArgumentError, match="shares memory"):
        custom_op(kernels.scale, over=length, outputs={"y": lambda c: c.x[:]})(x)


@pytest.mark.gpu
def test_graph_capture(x):
    increment(x.clone())
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = scale(x, 3.0)
        increment(y)
    x += 1
    graph.replay()
    same(y, 3 * x + 1)


@pytest.mark.gpu
def test_reduce_overhead(x, compiled):
    def loss(x):
        counts = torch.zeros_like(x)
        increment(counts)
        return (scale(x, 3.0, square=True) * counts).sum()

    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    run = compiled(loss, mode="reduce-overhead")
    for step in range(4):
        given = (x + step).requires_grad_()
        run(given).backward()
        same(given.grad, 6 * (x + step))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


@pytest.mark.parametrize("backward", [lambda x: {"x": x}, lambda alpha, x: {"x": alpha * x}])
def test_a_backward_that_forgets_a_gradient_is_refused(backward):
    with pytest.raises(kaio.ArgumentError, match="would get the gradient of 'y'"):
        kaio.torch.custom_op(kernels.scale, over=1, outputs={"y": "x"}, backward=backward)


def test_compiled_code_does_not_read_the_table_of_modules(x):
    """Dynamo would iterate over it, and fail whenever a module is imported meanwhile."""
    torch.compiler.reset()
    guards = torch._dynamo.explain(lambda x: scale(kaio.ops.softmax(x), 2.0))(x).out_guards
    assert guards and not [each.name for each in guards if "sys.modules" in each.name]
