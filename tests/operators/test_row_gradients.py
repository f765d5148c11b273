"""The gradients of softmax and the norms."""

import pytest

import kaio
from kaio import bf16, f16, f32, f64, ops
from kaio.ops._rows._backward import _launches
from kaio.ops._rows._backward._kernels import Config
from kaio.ops._rows._team import Team
from tests.operators.gradients import check_in_jax, check_in_torch, randoms, torch
from tests.ops.compiled import assert_compiles_cleanly, forget_plans

F = torch.nn.functional
REFERENCES = {
    ops.softmax: lambda x: x.softmax(-1),
    ops.rms_norm: lambda x, w=None: F.rms_norm(x, x.shape[-1:], w, 1e-6),
    ops.layer_norm: lambda x, w=None, b=None: F.layer_norm(x, x.shape[-1:], w, b),
}
OPS = [*REFERENCES]


def inputs_for(op, shape, dtype, place):
    return randoms([shape, *[shape[-1:]] * OPS.index(op)], dtype, place)


def check(op, inputs):
    return check_in_torch(op, REFERENCES[op], inputs)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 7, 37), torch.float64), ((37, 40), torch.bfloat16)]
)
def test_torch(place, op, shape, dtype):
    check(op, inputs_for(op, shape, dtype, place))


@pytest.mark.parametrize("op", OPS)
def test_jax(jax_device, op):
    check_in_jax(op, REFERENCES[op], inputs_for(op, (37, 40), torch.bfloat16, "cpu"))


@pytest.mark.parametrize("shape", [(0, 37), (2, 0), (37,)])
def test_empty_arrays_and_a_lone_row(place, shape):
    check(ops.layer_norm, inputs_for(ops.layer_norm, shape, torch.float64, place))


def test_views_and_mixed_dtypes(place):
    x, w, b = randoms([(9, 5, 4), (18,), (9,)], torch.float32, place)
    check(ops.layer_norm, [x.half().permute(1, 2, 0)[:, :3], w[::2], b.double()])


@pytest.mark.parametrize("wanted", ["x", "weight", "bias"])
def test_one_gradient_alone_from_a_broadcast_one(place, wanted):
    values = inputs_for(ops.layer_norm, (5, 9), torch.float64, place)
    named = dict(zip(("x", "weight", "bias"), values, strict=True))
    leaf = named[wanted].requires_grad_()
    own, expected = (
        torch.autograd.grad(f(*values).sum(), leaf)
        for f in (ops.layer_norm, REFERENCES[ops.layer_norm])
    )
    torch.testing.assert_close(own, expected, rtol=1e-11, atol=1e-11)


#: Teams take several rows, some threads have less than others, and in a cluster one block nothing.
KERNELS = {
    "lanes": (Config(Team(8), 4, 2, 1, stages=2), 2, (101, 52)),
    "cluster": (Config(Team(64, 4), 4, 2, 1, stages=3), 8, (9, 1400)),
    "without copies": (Config(Team(64), 4, 2, 1), 2, (5, 300)),
    "streaming": (Config(Team(64), 4, 1, 1, stages=2), 6, (5, 600)),
}


@pytest.mark.parametrize(
    ("op", "name"),
    [*((ops.layer_norm, name) for name in KERNELS), *((op, "streaming") for op in OPS[:2])],
)
def test_each_kernel_with_large_means(device, place, monkeypatch, request, op, name):
    (config, blocks, shape), info = KERNELS[name], device.info()
    if config.team.blocks > max(info.max_cluster, 1) or (config.stages and info.target.sm < 80):
        pytest.skip("needs a later target")
    monkeypatch.setattr(_launches, "choose", lambda *_: (config, blocks))
    forget_plans()
    request.addfinalizer(forget_plans)
    inputs = inputs_for(op, shape, torch.float32, place)
    inputs[0][1] += 1e6 * (op is ops.layer_norm)
    inputs[0][2] = 12345.678
    first, second = check(op, inputs), check(op, inputs)
    assert all(map(torch.equal, first, second))


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("length", [200, 8192, 24000, 50257, 70000])
def test_many_rows_for_each_rule(place, op, dtype, length):
    check(op, inputs_for(op, (2**23 // length, length), dtype, place))


def test_compiled(place, compiled):
    inputs = inputs_for(ops.rms_norm, (37, 40), torch.bfloat16, place)
    check_in_torch(compiled(lambda *x: ops.rms_norm(*x)), REFERENCES[ops.rms_norm], inputs)


def test_a_second_derivative_is_refused(place):
    x = inputs_for(ops.softmax, (3, 7, 37), torch.float64, place)[0].requires_grad_()
    with pytest.raises(kaio.ArgumentError, match="softmax_backward"):
        torch.autograd.grad(ops.softmax(x)[0].sum(), x, create_graph=True)[0].sum().backward()


@pytest.mark.sim
@pytest.mark.parametrize(
    ("target", "dtype", "length"),
    [("sm_90a", bf16, 4096), ("sm_90a", f32, 16384), ("sm_86", f64, 999), ("sm_75", f16, 20000)],
)
def test_no_kernel_spills(target, dtype, length):
    from kaio.ops._rows._backward import LAYER_NORM

    def call(empty):
        x, w = empty((999, length), dtype), empty(length, dtype)
        named = {"grad": x, "x": x, "weight": w, "bias": w, "eps": 1e-5}
        LAYER_NORM(named, None, ("x", "weight", "bias"))

    assert_compiles_cleanly(target, call)
