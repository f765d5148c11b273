"""Every op under torch.compile, graph capture and jax.jit, against its own eager result."""

import numpy as np
import pytest

import kaio
from kaio import ops


@kaio.elementwise
def scaled_and_sign(x, y, scale, power: kaio.Const[int] = 1):
    return x**power * scale + y, x > 0


def packed(values, scales):
    return ops.QuantizedWeight(values, scales, None, bits=4, rows=8, version=1)


def is_positive(at, signs):
    return signs[at.key] > 0


def masked_attention(q, k, signs, **out):
    blocks = ops.attention_blocks(q, k, is_positive, (signs,))
    options = {"window": (len(signs) // 2, None), "bias": signs, "dropout": 0.5, "seed": len(signs)}
    return ops.attention(
        q, k, k, mask=is_positive, operands=(signs,), blocks=blocks, **options, **out
    )


#: For each op: a call, and its arrays' shapes in terms of a size. A dtype may follow a shape.
CASES = {
    "elementwise": (
        lambda x, y, **out: scaled_and_sign(x, y, 1 / len(x), power=2, **out),
        lambda n: [(n, 8), (8,)],
    ),
    "gelu": (lambda x, **out: ops.gelu(x, approximate="tanh", **out), lambda n: [(n, 8)]),
    "silu_gate": (lambda x, **out: ops.silu_gate(x[:, :4], x[:, 4:], **out), lambda n: [(n, 8)]),
    "sum": (lambda x, **out: ops.sum(x, -1, keepdims=True, **out), lambda n: [(n, 8)]),
    "max": (ops.max, lambda n: [(n, 8)]),
    "cumsum": (ops.cumsum, lambda n: [(n, 8)]),
    "matmul": (
        lambda a, b, bias, **out: ops.matmul(
            a, b.T, epilogue=lambda t, c, k: max(t + c, 0) * k, operands=(bias, 0.5), **out
        ),
        lambda n: [(n, 8), (6, 8), (6,)],
    ),
    "grouped_matmul": (
        lambda x, w, **out: ops.grouped_matmul(
            x, w.swapaxes(1, 2), (x[:3, 0] > 0).cumsum(0), rows=x[:, :2].argmax(1), **out
        ),
        lambda n: [(n, 8), (2, 6, 8)],
    ),
    "attention": (
        lambda q, k, **out: ops.attention(q, k, k, True, 1 / k.shape[2], **out),
        lambda n: [(1, 4, n, 8), (1, 2, n + 2, 8)],
    ),
    "attention_blocks": (masked_attention, lambda n: [(1, 2, n, 8), (1, 2, n + 2, 8), (n + 2,)]),
    "softmax": (ops.softmax, lambda n: [(3, n + 4)]),
    "layer_norm": (ops.layer_norm, lambda n: [(n, 12), (12,), (12,)]),
    "rms_norm": (lambda x, **out: ops.rms_norm(x, None, 0.1, **out), lambda n: [(n, 12)]),
    "cross_entropy": (
        lambda x, **out: ops.cross_entropy(x, x.argmax(-1), label_smoothing=0.5, **out),
        lambda n: [(n, 12)],
    ),
    "linear_cross_entropy": (
        lambda x, w, **out: ops.linear_cross_entropy(x, w, x.argmax(-1), reduction="none", **out),
        lambda n: [(n, 8), (12, 8)],
    ),
    "rope": (lambda x, t, **out: ops.rope(x, x, t, t, **out), lambda n: [(1, 2, n, 8), (n, 4)]),
    "sample": (
        lambda x, t, **out: ops.sample(x, temperature=t, top_k=5, top_p=0.9, seed=len(x), **out),
        lambda n: [(n, 12), (n,)],
    ),
    "scaled_matmul": (
        lambda a, b, by, **out: ops.scaled_matmul(a, b.T, by, 0.5, dtype=kaio.f16, **out),
        lambda n: [(n, 8, np.int8), (6, 8, np.int8), (n, 1)],
    ),
    "quantized_matmul": (
        lambda x, *w, **out: ops.quantized_matmul(x, packed(*w), **out),
        lambda n: [(n, 8, np.float16), (6, 16, np.int32), (1, 6)],
    ),
    "quantized_qkv": (
        lambda x, *w, **out: ops.quantized_qkv(x, *[packed(*w)] * 3, **out),
        lambda n: [(n, 8, np.float16), (6, 16, np.int32), (1, 6)],
    ),
    "dequantize": (
        lambda *w, **out: ops.dequantize(packed(*w), **out),
        lambda n: [(n, 16, np.int32), (1, n)],
    ),
    "quantize": (
        lambda w, **out: ops.dequantize(ops.quantize(w, 4, symmetric=False), **out),
        lambda n: [(8, n)],
    ),
    "unpack_weight": (
        lambda a, *w, **out: ops.scaled_matmul(
            a, ops.unpack_weight(packed(*w))[0], 1, 1, dtype=kaio.f16, **out
        ),
        lambda n: [(n, 8, np.int8), (6, 16, np.int32), (1, 6)],
    ),
}
every_op = pytest.mark.parametrize("name", CASES)


def arrays(name, size, convert):
    random = np.random.default_rng(size)
    made = []
    for each in CASES[name][1](size):
        shape, dtype = (each[:-1], each[-1]) if isinstance(each[-1], type) else (each, np.float32)
        made.append(convert((3 * random.standard_normal(shape)).astype(dtype)))
    return made


def several(made):
    return made if isinstance(made, tuple) else (made,)


@pytest.fixture
def tensors(place):
    torch = pytest.importorskip("torch")
    return lambda name, size: arrays(name, size, lambda x: torch.from_numpy(x).to(place))


def assert_same(made, expected):
    import torch

    torch.testing.assert_close(made, expected, rtol=0, atol=0)


def test_every_op_has_a_case():
    assert {name.partition("-")[0] for name in CASES} >= {*ops.__all__} - {
        "QuantizedWeight",
        "pack_weight",
    }


@every_op
def test_compiled_once_for_all_sizes(name, tensors, compiled):
    import torch

    call, first, second = CASES[name][0], tensors(name, 5), tensors(name, 11)
    run = compiled(lambda *given: call(*given), dynamic=True)
    assert_same(run(*first), call(*first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(run(*second), call(*second))


@every_op
@pytest.mark.gpu
def test_captured(name, tensors):
    import torch

    call, given = CASES[name][0], tensors(name, 5)
    call(*given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        made = call(*given)
    given[0] += 1
    graph.replay()
    assert_same(made, call(*given))


@every_op
@pytest.mark.gpu
def test_reduce_overhead_with_out(name, tensors, compiled):
    import torch

    call, given = CASES[name][0], tensors(name, 5)
    layouts = [(each.shape, each.dtype) for each in several(call(*given))]

    def into(*given):
        out = tuple([given[0].new_zeros(shape, dtype=dtype) for shape, dtype in layouts])
        call(*given, out=out)
        return out

    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    run = compiled(into, mode="reduce-overhead")
    for _ in range(3):
        given[0] += 1
        assert_same(run(*given), several(call(*given)))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


@every_op
def test_under_jit(name, jax_device):
    import jax

    call = CASES[name][0]
    expected = several(call(*arrays(name, 5, np.asarray)))
    made = several(jax.jit(call)(*arrays(name, 5, jax.numpy.asarray)))
    for each, wanted in zip(made, expected, strict=True):
        narrowed = wanted.astype(jax.dtypes.canonicalize_dtype(wanted.dtype))
        np.testing.assert_array_equal(np.asarray(each), narrowed, strict=True)


@pytest.mark.parametrize("compiles", [False, True])
def test_out_is_written_and_autograd_knows(compiles, tensors, compiled):
    a, b, bias = tensors("matmul", 5)
    run = (compiled if compiles else lambda f: f)(lambda out: ops.matmul(a, b.T, out=out[:, :6]))
    weight, saved = a.clone().requires_grad_(), a.clone()
    for _ in range(2):  # the second call takes the quick path
        loss = (weight * saved).sum()
        run(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert_same((saved[:, :6], saved[:, 6:]), (ops.matmul(a, b.T), a[:, 6:]))


@pytest.mark.filterwarnings("ignore")
def test_tracers_that_run_the_call_record_it_too(tensors):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def gram(a):
        return ops.matmul(a, a.T)

    a = tensors("matmul", 5)[0]
    expected = gram(a + 1)
    assert_same(make_fx(gram)(a)(a + 1), expected)
    with pytest.raises(kaio.ArgumentError, match=r"torch\.jit\.trace"):
        torch.jit.trace(gram, a)


def test_a_packed_weight_is_an_argument_of_a_compiled_function(tensors, compiled):
    import torch

    x, matrix = tensors("quantized_matmul", 5)[0], tensors("quantize", 6)[0]
    weight = ops.quantize(matrix, 4)
    run = compiled(
        lambda x, w: (ops.quantized_matmul(x, w), ops.dequantize(w, torch.float16)), dynamic=True
    )
    assert_same(run(x, weight), (ops.quantized_matmul(x, weight), ops.dequantize(weight).half()))
    with pytest.raises(Exception, match=r"outside torch\.compile"):
        compiled(lambda w: ops.pack_weight(*ops.unpack_weight(w), bits=4))(weight)


def test_compiled_calls_are_checked(tensors, compiled):
    a, b, bias = tensors("matmul", 5)
    for call, message in [
        (lambda: ops.matmul(a, b), "inner sizes 8 and 6 differ"),
        (lambda: ops.matmul(a, b.T, out=a), "must be of f32 with the shape"),
        (lambda: ops.matmul(a, b.T, epilogue=lambda t: t + bias), "captured by a function"),
    ]:
        with pytest.raises(Exception, match=message):
            compiled(call)()
    with pytest.raises(Exception, match="needs a gradient, and this op has no backward"):
        compiled(lambda a: ops.quantize(a, 4))(a.requires_grad_())


def test_an_op_in_a_compiled_backward(tensors, compiled):
    import torch

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(b)
            return ops.matmul(a, b.T)

        @staticmethod
        def backward(ctx, grad):
            return ops.matmul(grad, *ctx.saved_tensors), None

    a, b, _ = tensors("matmul", 5)
    compiled(lambda a: Product.apply(a, b).sum())(a.requires_grad_()).backward()
    torch.testing.assert_close(a.grad, b.sum(0).expand(5, 8))


def test_a_wide_result_is_narrowed_as_jax_does(jax_device):
    import jax

    counts = jax.jit(jax.vmap(lambda x: ops.sum(x > 1)))(jax.numpy.arange(6).reshape(2, 3))
    assert (counts.tolist(), counts.dtype) == ([1, 3], np.int32)


def test_what_jax_cannot_do_is_refused(jax_device):
    import jax

    a = jax.numpy.ones((4, 4))
    with pytest.raises(kaio.ArgumentError, match="quantize has no backward"):
        jax.grad(lambda a: ops.quantize(a, 4).scales.sum())(a)
    with pytest.raises(kaio.ArgumentError, match="leave out 'out'"):
        jax.jit(lambda a: ops.matmul(a, a, out=a + 1))(a)
    with pytest.raises(kaio.ArgumentError, match="inner sizes"):
        jax.jit(lambda a: ops.matmul(a, a[1:]))(a)
