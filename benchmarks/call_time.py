"""Host time of a call of an op or a custom op, against torch's and JAX's own. Needs a GPU."""

import os
import timeit

import jax
import torch
import torch.nn.functional as F
from harness import compare, print_figure

import kaio
import kaio.jax
import kaio.torch
from kaio import Array, f32, ops

#: Few enough that the GPU's queue never fills, which would make the host wait.
CALLS = 100
SETTINGS = {"over": lambda c: len(c.x), "outputs": {"y": "x"}}


@kaio.elementwise
def saxpy(x, y):
    return 2.5 * x + y


@kaio.kernel
def double(x: Array[f32], y: Array[f32]):
    i = kaio.global_idx.x
    if i < len(x):
        y[i] = 2 * x[i]


def measure(title, ours, theirs, wait=torch.cuda.synchronize):
    made, expected = (torch.tensor(call().tolist()) for call in (ours, theirs))
    assert (made - expected).norm() < 0.01 * expected.norm(), title
    trials = {
        name: lambda call=call: timeit.timeit(call, wait, number=CALLS) / CALLS
        for name, call in (("kaio", ours), ("peer", theirs))
    }
    times = compare(title, trials, 40, "us")
    print_figure("time over the peer's", times["kaio"] / times["peer"])


def of_ops():
    x, y = torch.randn(2, 1024, device="cuda") + 1
    a, b = torch.randn(2, 64, 64, device="cuda", dtype=torch.bfloat16)
    weight, heads = b[0], a[None, None]
    measure("2.5 * x + y", lambda: saxpy(x, y), lambda: torch.add(y, x, alpha=2.5))
    measure("sum", lambda: ops.sum(x), lambda: torch.sum(x))
    measure("rms_norm", lambda: ops.rms_norm(a, weight), lambda: F.rms_norm(a, (64,), weight, 1e-6))
    measure("matmul", lambda: ops.matmul(a, b), lambda: a @ b)
    measure(
        "attention",
        lambda: ops.attention(heads, heads, heads),
        lambda: F.scaled_dot_product_attention(heads, heads, heads),
    )


def of_custom_ops():
    op = kaio.torch.custom_op(double, backward=lambda grad: {"x": 2 * grad}, **SETTINGS)
    x, learning = (torch.randn(1024, device="cuda", requires_grad=each) for each in (False, True))
    measure("torch custom_op", lambda: op(x), lambda: 2 * x)
    measure("The same, with autograd", lambda: op(learning), lambda: 2 * learning)

    ours, theirs = jax.jit(kaio.jax.custom_op(double, **SETTINGS)), jax.jit(lambda v: 2 * v)
    v = jax.numpy.arange(1024.0)
    measure("JAX custom_op", lambda: ours(v), lambda: theirs(v), lambda: theirs(v).tolist())


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    of_ops()
    of_custom_ops()
