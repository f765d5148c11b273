"""The gradients of `grouped_matmul`, against torch's own in f64."""

import itertools

import pytest

from kaio import ops
from tests.operators.gradients import check_in_jax, check_in_torch, randoms

torch = pytest.importorskip("torch")

STARTS = [1, 30, 30, 77]
#: Row 0 has more uses than are listed, row 5 has none, and the ends are in no group.
ROWS = [99, *[0 if n % 3 else 1 + n % 4 for n in range(76)], -7, 5]


def reference(x, weights, starts=STARTS, rows=None, epilogue=lambda total, part: total):
    made = x.new_zeros(len(x if rows is None else rows), weights.shape[2])
    for matrix, span in zip(weights, itertools.pairwise(starts), strict=True):
        part = slice(*span)
        made[part] = epilogue((x[part] if rows is None else x[rows[part]]) @ matrix, part)
    return made


def gated(integers):
    """Return an op with every option, and its reference."""

    def op(x, weights, up, scales):
        return ops.grouped_matmul(
            x,
            weights.swapaxes(1, 2),
            integers(STARTS),
            rows=integers(ROWS),
            epilogue=lambda total, up, scale: ops.silu_gate(total, up) * scale,
            operands=(up, scales),
        )

    def expected(x, weights, up, scales):
        def gate(total, part):
            return torch.nn.functional.silu(total) * up[part] * scales[part]

        return reference(x, weights.mT, rows=ROWS, epilogue=gate)

    return op, expected


SHAPES = [(6, 12), (3, 10, 12), (79, 10), (79, 1)]


def test_through_rows_and_an_epilogue(place):
    op, expected = gated(lambda values: torch.tensor(values, dtype=torch.int32, device=place))
    found = check_in_torch(op, expected, randoms(SHAPES, torch.float32, place))
    assert found[1].is_contiguous()


def test_in_jax(jax_device):
    import jax

    check_in_jax(*gated(jax.numpy.array), randoms(SHAPES, torch.float32))


@pytest.mark.gpu
def test_compiled(place, compiled):
    starts, rows = (torch.tensor(each, device=place) for each in (STARTS, ROWS))
    op = compiled(lambda x, w: ops.grouped_matmul(x, w.mT, starts, rows=rows), dynamic=True)
    inputs = randoms(SHAPES[:2], torch.float32, place)
    check_in_torch(op, lambda x, w: reference(x, w.mT, rows=ROWS), inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("turned", [False, True])
def test_a_large_layer_is_right_and_repeats(place, dtype, turned):
    starts = [0, 700, 700, 3301, 3310, 6000]
    rows = torch.randperm(6000, generator=torch.Generator().manual_seed(0)).to(place) // 4
    x, weights = randoms([(1500, 520), (5, 520, 1416)], dtype, place)
    inputs = x, weights.mT.contiguous().mT if turned else weights
    offsets = torch.tensor(starts, device=place)
    first, second = (
        check_in_torch(
            lambda x, w: ops.grouped_matmul(x, w, offsets, rows=rows),
            lambda x, w: reference(x, w, starts, rows),
            inputs,
        )
        for _ in range(2)
    )
    assert all(map(torch.equal, first, second))


@pytest.mark.gpu
def test_a_broadcast_gradient_and_an_operand_that_unused_rows_never_saw(place):
    x, weights, bias = randoms([(79, 12), (3, 12, 10), (10,)], torch.float32, place)
    starts, bias = torch.tensor(STARTS, device=place), bias.requires_grad_()
    options = {"epilogue": lambda total, bias: total + bias, "operands": (bias,)}
    ops.grouped_matmul(x, weights.requires_grad_(), starts, **options).sum().backward()
    assert bias.grad.tolist() == [76] * 10
    torch.testing.assert_close(weights.grad[0, :, 3], x[1:30].sum(0))
