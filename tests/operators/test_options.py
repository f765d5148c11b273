"""torch.compile traces the Python that reads an op's options, so each form of each is tried."""

import pytest

import kaio
from kaio import ops

torch = pytest.importorskip("torch")


def attend(x, *options):
    return ops.attention(*[x[None, None]] * 3, *options)


def scaled(x, **options):
    return ops.scaled_matmul(x.to(torch.int8), x.T.to(torch.int8), 1, 0.5, **options)


#: For each option: a call, values that it takes, and one that it refuses.
OPTIONS = {
    "axis of sum": (ops.sum, [None, 0, -1, (0, 1), [1], ()], "rows"),
    "axis of max": (ops.max, [1, (-2,)], 1.0),
    "axis of cumsum": (ops.cumsum, [None, 0], (0, 1)),
    "keepdims": (lambda x, v: ops.sum(x, keepdims=v), [True, 1, 0, None], "no"),
    "tf32": (lambda x, v: ops.matmul(x, x.T, tf32=v), [False, 0], "no"),
    "causal": (attend, [True, 1], "no"),
    "scale": (lambda x, v: attend(x, True, v), [None, 0.5, 2], "no"),
    "eps": (lambda x, v: ops.rms_norm(x, eps=v), [0.5, 1, 0], "no"),
    "approximate": (lambda x, v: ops.gelu(x, approximate=v), ["none", "tanh"], 1),
    "fast": (lambda x, v: scaled(x, fast=v), [True, 1], "no"),
    "dtype": (lambda x, v: scaled(x, dtype=v), [torch.float32, kaio.f32], torch.int8),
    "bits": (lambda x, v: ops.quantize(x, v).values, [4, 8], 3),
    "symmetric": (lambda x, v: ops.quantize(x, 4, symmetric=v).scales, [False, 0], "no"),
}


@pytest.fixture
def x(place):
    return torch.linspace(-3, 5, 24, device=place).reshape(3, 8)


@pytest.mark.parametrize("dynamic", [False, True], ids=["constant", "symbolic"])
def test_a_compiled_call_takes_what_an_eager_one_does(dynamic, x, compiled):
    def call_all(x, values):
        return {name: [OPTIONS[name][0](x, each) for each in values[name]] for name in values}

    values = {name: taken for name, (_, taken, _) in OPTIONS.items()}
    made = compiled(call_all, dynamic=dynamic, backend="eager")(x, values)
    torch.testing.assert_close(made, call_all(x, values), rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_compiled_call_refuses_what_an_eager_one_does(name, x, compiled):
    call, _, wrong = OPTIONS[name]
    with pytest.raises(kaio.ArgumentError) as eager:
        call(x, wrong)
    with pytest.raises(Exception) as traced:
        compiled(lambda x: call(x, wrong))(x)
    assert str(eager.value) in str(traced.value).replace("\\'", "'")
