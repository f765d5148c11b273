"""Derived backwards of whole kernels, against torch."""

import math

import numpy as np
import pytest

import kaio
from kaio import Const, block, f32, i32

torch = pytest.importorskip("torch")
from kaio.torch import custom_op  # noqa: E402


def on(device):
    return "cpu" if str(device).find("sim") >= 0 else "cuda"


def agree(device, op, reference, *args, dtype=None, tolerance=1e-10):
    """Compare the gradients of a random sum of the results. A shape stands for a random array."""
    torch.manual_seed(0)
    made = [torch.randn(e).to(dtype or torch.float64) if type(e) is tuple else e for e in args]
    found = []
    for function, wide in (op, None), (reference, torch.float64):
        own = [e.to(on(device)) if torch.is_tensor(e) else e for e in made]
        floats = [at for at, e in enumerate(own) if torch.is_tensor(e) and e.is_floating_point()]
        for at in floats:
            own[at] = own[at].to(wide or own[at].dtype).detach().requires_grad_()
        results = function(*own)
        results = [
            e for e in (results if type(results) is tuple else [results]) if e.is_floating_point()
        ]
        torch.manual_seed(1)
        weights = [torch.randint(-3, 4, e.shape).to(e) for e in results]
        before = [each.clone() for each in weights]
        gradients = torch.autograd.grad(
            results, [own[at] for at in floats], weights, materialize_grads=True
        )
        assert all(map(torch.equal, weights, before))
        found.append([each.double() for each in (*results, *gradients)])
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)


def auto(function, outputs, block=None, **launch):
    launch = launch or {"over": lambda c: len(c.x)}
    return custom_op(kaio.kernel(block=block)(function), outputs=outputs, backward="auto", **launch)


def per_row(c):
    return c.x.new_zeros(len(c.x))


@pytest.mark.parametrize("length", [0, 1, 5, 150])
def test_a_product_and_a_total_of_run_time_loops(device, length):
    def statistics(x, product, shares):
        if (i := kaio.global_idx.x) < len(x):
            product[i], total = 1, 0.0
            running = 1.0
            for value in x[i]:
                running, total = running * math.cos(value / 9), total + value * value
            product[i] += running
            for j in range(x.shape[1]):
                shares[i, j] = x[i, j] / total

    def reference(x):
        return 1 + (x / 9).cos().prod(1), x / (x * x).sum(1, keepdim=True)

    agree(device, auto(statistics, {"product": per_row, "shares": "x"}), reference, (3, length))


def test_nested_loops_with_jumps(device):
    def walk(x, y):
        i = kaio.global_idx.x
        if i >= len(x):
            return
        a, b = x[i, 0], x[i, 1]
        for n in range(i):
            if n % 3 == 1:
                continue
            k = 0
            while k < n:
                a, b, k = b * 0.5 + math.sin(a), a, k + 1
                if a > 1.2:
                    break
            if b < -1.5:
                y[i] = a * b
                return
        y[i] = a + b * b

    def reference(x):
        rows = []
        for i, (a, b) in enumerate(x):
            for n in (n for n in range(i) if n % 3 != 1):
                for _ in range(n):
                    a, b = b * 0.5 + a.sin(), a
                    if a > 1.2:
                        break
                if b < -1.5:
                    rows.append(a * b)
                    break
            else:
                rows.append(a + b * b)
        return torch.stack(rows)

    agree(device, auto(walk, {"y": per_row}), reference, (12, 2))


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-10), (torch.bfloat16, 0.1)])
def test_gathers_and_atomic_additions(device, dtype, tolerance):
    def springs(x, ends, forces, counts):
        if (e := kaio.global_idx.x) < len(ends):
            i, j = ends[e]
            d = x[j] - x[i]
            for axis, part in enumerate(d * np.linalg.norm(d)):
                kaio.atomic.add(forces, (i, axis), part)
            kaio.atomic.add(counts, j, 1)

    def reference(x, ends):
        d = x[ends[:, 1]] - x[ends[:, 0]]
        return torch.zeros_like(x).index_add(0, ends[:, 0], d * d.norm(dim=1, keepdim=True))

    outputs = {"forces": lambda c: torch.zeros_like(c.x), "counts": lambda c: c.ends.new_zeros(9)}
    op, ends = auto(springs, outputs, over=lambda c: len(c.ends)), torch.randint(9, (12, 2))
    agree(device, op, reference, (9, 3), ends, dtype=dtype, tolerance=tolerance)


def test_an_element_that_is_written_twice_counts_once(device):
    def twice(x, y):
        for i in range(kaio.thread_idx.x, len(x), 4):
            y[i] = 5 * x[i]
            if x[i] > 0:
                y[i] = x[i] ** 2

    op = auto(twice, {"y": "x"}, grid=1, block=4)
    agree(device, op, lambda x: torch.where(x > 0, x**2, 5 * x), (11,))


@pytest.mark.parametrize("threads", [20, 96])
def test_collectives(device, threads):
    def normalised(x, y):
        row, i = kaio.block_idx.x, kaio.thread_idx.x
        value = x[row, i]
        for _ in range(x.shape[0]):
            weight = math.exp(value - block.max(value))
            value = weight / block.sum(weight) + block.cumsum(value) / 50
        y[row, i] = value * kaio.warp.shuffle(value, i % 3)

    def reference(x):
        for _ in range(len(x)):
            x = x.softmax(1) + x.cumsum(1) / 50
        places = torch.arange(threads)
        return x * x[:, places // 32 * 32 + places % 3]

    agree(device, auto(normalised, {"y": "x"}, threads, grid=2), reference, (2, threads))


def test_shared_and_local_arrays_that_loops_overwrite(device):
    def diffused(x, y, steps):
        i, old, new = kaio.thread_idx.x, kaio.shared(x.dtype, 40), kaio.shared(x.dtype, 40)
        old[i], own = x[i], kaio.local(x.dtype, 3)
        own[:] = 1
        for n in range(steps):
            kaio.barrier()
            new[i] = math.sin(old[i - 1]) * old[i] + own[n % 3]
            own[n % 3] *= 0.5 * old[i]
            old, new = new, old
        y[i] = old[i] * own[0]

    def reference(x, steps):
        own = [1, 1, 1]
        for n in range(steps):
            x, own[n % 3] = x.roll(1).sin() * x + own[n % 3], own[n % 3] * 0.5 * x
        return x * own[0]

    agree(device, auto(diffused, {"y": "x"}, 40, grid=1), reference, (40,), 7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-10), (torch.float16, 0.02)])
def test_fragments(device, dtype, tolerance):
    def attention(x, k, v, y, dim: Const[int]):
        top = 16 * kaio.block_idx.x
        queries, sums = block.load(x, (top, 0), (16, dim)), block.zeros((16, dim), f32)
        peak, total = block.full((16, 1), -math.inf, f32), block.zeros((16, 1), f32)
        for at in kaio.range(0, len(k), 16, stages=2):
            scores = queries @ block.load(k, (at, 0), (16, dim)).T / 4
            scores = np.where(at + block.arange(16) < len(k), scores, -math.inf)
            new = np.maximum(peak, scores.max(1, keepdims=True))
            weights, shrink = np.exp(scores - new), np.exp(peak - new)
            peak, total = new, total * shrink + weights.sum(1, keepdims=True)
            sums = sums * shrink + weights.astype(v.dtype) @ block.load(v, (at, 0), (16, dim))
        (sums / total).cumsum(1)[:, ::-1].store(y, (top, 0))

    def reference(x, k, v, dim):
        return ((x @ k.T / 4).softmax(1) @ v).cumsum(1).flip(1)

    op = auto(attention, {"y": "x"}, 64, grid=2)
    agree(device, op, reference, (21, 8), (37, 8), (37, 8), 8, dtype=dtype, tolerance=tolerance)


def reads_its_output(x, y):
    y[0] = x[0]
    y[0] *= x[1]


def takes_a_maximum(x, y):
    kaio.atomic.max(y, 0, x[0])


def uses_an_atomic_result(x, y):
    y[1] = kaio.atomic.add(y, 0, x[0])


def looks_at_bits(x, y):
    y[0] = kaio.bitcast(kaio.bitcast(x[0], i32) + 1, f32)


def returns_between_barriers(x, y):
    memory = kaio.shared(f32, 32)
    memory[kaio.thread_idx.x] = x[0]
    kaio.barrier()
    if kaio.thread_idx.x > 3:
        return
    kaio.barrier()
    y[kaio.thread_idx.x] = memory[5]


def drives_the_tensor_cores(x, y):
    kaio.mma.fragment(f32, (8, 8), x[0]).store(y[None])


@pytest.mark.parametrize(
    ("function", "line", "says"),
    [
        (reads_its_output, 2, "what this reads from y, which the kernel also writes"),
        (takes_a_maximum, 1, "an atomic other than an addition"),
        (uses_an_atomic_result, 1, "the result of an atomic"),
        (looks_at_bits, 1, "the bits of a float"),
        (returns_between_barriers, 5, "between the block's barriers"),
        (drives_the_tensor_cores, 1, "through kaio.mma"),
    ],
)
def test_what_cannot_be_derived_is_refused(function, line, says):
    with pytest.raises(kaio.CompileError, match=says) as caught:
        auto(function, {"y": "x"}, 32, grid=1).backward_ptx(torch.ones(4))
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno + line}:")


def test_deterministic_refuses_only_sums_in_no_fixed_order(device):
    def scaled(x, y, first: Const[bool]):
        if (i := kaio.global_idx.x) < len(x):
            y[i] = x[i] * x[0 if first else i]

    launch = {"over": lambda c: len(c.x), "deterministic": True}
    op = auto(scaled, {"y": "x"}, **launch)
    agree(device, op, lambda x, _: x * x, (5, 3), False)
    assert "atom" not in op.backward_ptx(torch.ones(5, 3), False)
    with pytest.raises(kaio.CompileError, match="in no fixed order"):
        op.backward_ptx(torch.ones(5, 3), True)


def scaled_rows(x, w, y):
    if (i := kaio.global_idx.x) >= len(x):
        return
    y[i] = sum(f32(x[i, k]) * w[0] + f32(x[i, 0]) * w[1] for k in range(x.shape[1]))


@pytest.mark.parametrize("threads", [40, 64])
def test_a_parameter_of_every_thread_is_added_up_before_it_reaches_memory(device, threads):
    op = auto(scaled_rows, {"y": per_row}, threads)
    reference = lambda x, w: (x * w[0] + x[:, :1] * w[1]).sum(1)
    agree(device, op, reference, (70, 5), (2,), dtype=torch.float32, tolerance=1e-4)
    ptx = op.backward_ptx(torch.ones(70, 5), torch.ones(2))
    assert ("partial_sums" in ptx) == (threads == 64)
    assert ptx[: ptx.rindex("bra $unwind")].count("red.global") == 1  # only that of x[i, k]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_of_a_threads_own_elements_are_stored_in_their_type(device, dtype):
    def gate(x, up, y):
        if (i := kaio.global_idx.x) < len(x):
            y[i] = math.tanh(f32(x[i])) * up[i] + (x[i] if i % 2 else 0)

    op = auto(gate, {"y": "x"})
    odd = lambda x: torch.arange(len(x), device=x.device) % 2
    agree(
        device,
        op,
        lambda x, u: x.tanh() * u + x * odd(x),
        (300,),
        (300,),
        dtype=dtype,
        tolerance=2e-2,
    )
    ptx = op.backward_ptx(*torch.ones(2, 300, dtype=dtype))
    assert (ptx.count("st.global.b16"), ptx.count("red.global")) == (2, 0)


@pytest.mark.parametrize("threads", [200, 300])
def test_an_element_that_no_thread_reads_has_a_gradient_of_zero(device, threads):
    def some(x, y):
        if (i := kaio.global_idx.x) < len(y) and i % 3:
            y[i] = 1 / x[i]

    def reference(x):
        return (torch.arange(200, device=x.device) % 3 > 0) / x[:200]

    op = auto(some, {"y": lambda c: c.x.new_zeros(200)}, over=threads)
    agree(device, op, reference, (300,))


def test_an_output_that_is_read_back(device):
    def total(x, y, z):
        if (i := kaio.global_idx.x) < len(x):
            y[i] = x[i, 0]
            for value in x[i]:
                y[i] += value * value
            y[i] *= 2
            z[i] = y[i] + 1

    def reference(x):
        y = 2 * (x[:, 0] + x.square().sum(1))
        return y, y + 1

    agree(device, auto(total, {"y": per_row, "z": per_row}), reference, (5, 3))


def test_a_pair_of_halves_is_refused():
    def packed(x, y):
        pair = kaio.f16x2(x[0], x[1])
        y[0], y[1] = pair * pair

    with pytest.raises(kaio.CompileError, match="a gradient can't pass through"):
        auto(packed, {"y": "x"}, 32, grid=1).backward_ptx(torch.ones(4))


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_output_that_starts_from_an_input_is_refused(library):
    @kaio.kernel(block=1)
    def add_square(x, y):
        kaio.atomic.add(y, 0, x[0] ** 2)

    module = pytest.importorskip(library)
    arrays = torch if library == "torch" else module.numpy
    grad = torch.func.grad if library == "torch" else module.grad

    def gradient(start):
        make = getattr(kaio, library).custom_op
        op = make(add_square, grid=1, outputs={"y": lambda c: start(c.x)}, backward="auto")
        return grad(lambda x: op(x).sum())(arrays.ones(2)).tolist()

    assert gradient(arrays.zeros_like) == [2, 0]
    with pytest.raises(kaio.ArgumentError, match="'y' starts from an array that needs a gradient"):
        gradient(lambda x: x + 1)


def test_a_derived_backward_under_compilers_and_maps():
    jax = pytest.importorskip("jax")

    @kaio.kernel
    def cubes(x, w, y):
        if (i := kaio.global_idx.x) < len(x):
            y[i] = x[i] ** 3 * w[0]

    launch = {"over": lambda c: len(c.x), "outputs": {"y": "x"}, "backward": "auto"}
    x, w = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([2])
    outputs = {"y": lambda c: jax.ShapeDtypeStruct(c.x.shape, c.x.dtype)}
    op = kaio.jax.custom_op(cubes, **launch | {"outputs": outputs})
    found = jax.jit(jax.vmap(jax.grad(lambda x, w: op(x, w).sum(), (0, 1)), (0, None)))(x, w)
    assert [each.tolist() for each in found] == [(6 * x * x).tolist(), [[36], [405]]]

    op = torch.compile(custom_op(cubes, **launch), fullgraph=True, backend="aot_eager")
    inputs = [torch.tensor(each, requires_grad=True) for each in (x[0], w)]
    found = torch.autograd.grad(op(*inputs).sum(), inputs)
    assert [each.tolist() for each in found] == [[6, 24, 54], [36]]


def test_backward_ptx_is_of_the_form_that_runs():
    def square(x, y):
        if (i := kaio.global_idx.x) < len(y):
            y[i] = x[i] * x[i]

    # With a thread for each element, every gradient is stored. Else only those that aren't zero.
    x = torch.ones(300)
    assert "setp.neu" not in auto(square, {"y": "x"}).backward_ptx(x)
    assert "setp.neu" in auto(square, {"y": "x"}, over=200).backward_ptx(x)
