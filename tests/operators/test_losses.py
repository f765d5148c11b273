"""`cross_entropy` and `linear_cross_entropy`, with their gradients."""

import functools

import numpy as np
import pytest

import kaio
from kaio.ops import cross_entropy, linear_cross_entropy
from kaio.ops._losses import _linear
from tests.operators.gradients import assert_close, check_in_jax, check_in_torch, randoms, torch
from tests.ops.compiled import forget_plans


def reference(logits, targets, **options):
    rows = logits.reshape(-1, logits.shape[-1])
    flat = targets.to(rows.device).long().flatten()
    loss = torch.nn.functional.cross_entropy(rows, flat, **options)
    return loss.reshape(targets.shape) if options.get("reduction") == "none" else loss


def linear_reference(x, weight, targets, **options):
    return reference(x @ weight.T, targets, **options)


REFERENCES = {cross_entropy: reference, linear_cross_entropy: linear_reference}


def targets_for(shape, classes, place, ignored=-100):
    targets = torch.randint(classes, shape, generator=torch.Generator().manual_seed(0))
    targets.view(-1)[1::4], targets.view(-1)[2:3] = ignored, classes - 1
    return targets.to(place)


def check(op, inputs, targets, wrap=lambda f: f, **options):
    own, exact = (functools.partial(f, targets=targets, **options) for f in (op, REFERENCES[op]))
    loss, dtype = own(*inputs), inputs[0].dtype
    assert loss.dtype == torch.promote_types(dtype, torch.float32)
    coarsest = loss.dtype if op is cross_entropy else dtype
    assert_close(loss, exact(*[x.double() for x in inputs]), coarsest)
    return check_in_torch(wrap(lambda *x: own(*x)), exact, inputs)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((3, 7, 37), torch.float64, {}),
        ((37,), torch.float64, {"reduction": "sum"}),
        ((3, 7, 37), torch.float64, {"reduction": "none", "label_smoothing": 0.25}),
        ((3, 33000), torch.bfloat16, {"label_smoothing": 0.1, "ignore_index": 5}),
        ((21, 1), torch.float16, {"reduction": "sum"}),
    ],
)
def test_cross_entropy(place, shape, dtype, options):
    targets = targets_for(shape[:-1], shape[-1], place, options.get("ignore_index", -100))
    check(cross_entropy, [4 * randoms([shape], dtype, place)[0]], targets, **options)


def test_views_and_narrow_targets(place):
    (logits,) = randoms([(9, 3, 6)], torch.float32, place)
    targets = targets_for((3, 6), 9, place).to(torch.int8)
    check(cross_entropy, [logits.permute(1, 2, 0)[:, :-1]], targets[:, 1:])


def test_masked_huge_and_ignored_logits(place):
    (logits,) = randoms([(5, 37)], torch.float32, place)
    logits[0, 3:], logits[1], logits[2] = -torch.inf, torch.nan, logits[2] + 1e6
    targets = torch.tensor([2, -100, 4, 5, 6], device=place)
    loss = cross_entropy(logits.requires_grad_(), targets)
    loss.backward()
    exact = logits.detach().double()[[0, 2, 3, 4]].requires_grad_()
    (expected := reference(exact, targets[[0, 2, 3, 4]])).backward()
    assert_close(loss.detach(), expected.detach(), torch.float32)
    assert_close(logits.grad[[0, 2, 3, 4]], exact.grad, torch.float32)
    assert not logits.grad[1].any()


def test_a_target_that_is_no_class_gives_nan_or_an_error(place):
    logits = torch.zeros(5, 37, device=place, requires_grad=True)
    targets = torch.tensor([37, -1, 2**32 + 1, -(2**63), 36], device=place)
    losses = cross_entropy(logits, targets, reduction="none")
    losses.sum().backward()
    assert losses.isnan().tolist() == logits.grad.isnan().all(-1).tolist() == [1, 1, 1, 1, 0]
    for call in (cross_entropy, lambda x, t: linear_cross_entropy(x, np.eye(3), t)):
        with pytest.raises(kaio.ArgumentError, match=r"holds 3, which is not in range\(3\)"):
            call(np.zeros((2, 3)), np.array([-100, 3]))


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("op", REFERENCES)
def test_with_no_row_to_count_the_mean_is_nan_and_gradients_are_zero(place, op, rows):
    inputs = randoms([(rows, 37), (5, 37)][: 1 + (op is not cross_entropy)], place=place)
    targets = torch.full((rows,), -100, device=place)
    loss = op(*[x.requires_grad_() for x in inputs], targets)
    assert loss.isnan() and op(*inputs, targets, reduction="sum") == 0
    assert not any(each.any() for each in torch.autograd.grad(loss, inputs))


@pytest.fixture
def small_chunks(monkeypatch):
    for name, value in {"_CHUNK_TOKENS": 8, "_TOKEN_UNIT": 8, "_CHUNK_LOGITS": 0}.items():
        monkeypatch.setattr(_linear, name, value)
    forget_plans()
    yield
    forget_plans()


@pytest.mark.parametrize(
    ("tokens", "dtype", "options"),
    [
        (7, torch.float64, {"label_smoothing": 0.25}),
        (7, torch.float64, {"reduction": "none"}),
        (14, torch.bfloat16, {"reduction": "sum"}),
        (2, torch.float16, {}),
    ],
)
def test_linear_cross_entropy_on_shifted_tokens(place, small_chunks, tokens, dtype, options):
    x, weight = randoms([(3, tokens + 1, 16), (37, 16)], dtype, place)
    targets = targets_for((3, tokens + 1), 37, place)[:, 1:]
    check(linear_cross_entropy, [x[:, :-1], weight / 4], targets, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("tokens", [29, 75], ids=["rounded after each", "summed in f32"])
def test_several_chunks_of_16_bits(place, small_chunks, tokens, dtype, reduction):
    x, weight = randoms([(tokens, 24), (37, 24)], dtype, place)
    targets = targets_for((tokens,), 37, place)
    check(linear_cross_entropy, [x, weight / 4], targets, reduction=reduction, label_smoothing=0.1)


@pytest.mark.parametrize("wanted", [0, 1])
def test_a_frozen_input_and_a_graph_that_is_used_twice(place, wanted):
    inputs, targets = randoms([(5, 16), (37, 16)], place=place), targets_for((5,), 37, place)
    leaf = inputs[wanted].requires_grad_()
    (expected,) = torch.autograd.grad(3 * linear_reference(*inputs, targets), leaf)
    loss = 3 * linear_cross_entropy(*inputs, targets)
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, leaf, retain_graph=True)[0], expected, leaf.dtype)
    with pytest.raises(kaio.ArgumentError, match="linear_cross_entropy_backward"):
        torch.autograd.grad(loss, leaf, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize("op", REFERENCES)
def test_compiled(place, compiled, op):
    inputs = randoms([(5, 16), (37, 16)][: 1 + (op is not cross_entropy)], place=place)
    check(op, inputs, targets_for((5,), 16, place), compiled)


@pytest.mark.parametrize("op", REFERENCES)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_jax(jax_device, op, reduction):
    inputs = randoms([(5, 16), (37, 16)][: 1 + (op is not cross_entropy)], torch.float32)
    targets = targets_for((5,), 16, "cpu")
    own = functools.partial(op, targets=targets.numpy(), reduction=reduction)
    exact = functools.partial(REFERENCES[op], targets=targets, reduction=reduction)
    check_in_jax(own, exact, inputs)


@pytest.mark.parametrize("op", REFERENCES)
def test_out_takes_the_loss_but_no_gradient(place, op):
    inputs = randoms([(5, 16), (37, 16)][: 1 + (op is not cross_entropy)], place=place)
    targets, out = targets_for((5,), 16, place), inputs[0].new_zeros(())
    assert op(*inputs, targets, out=out) is out and out == op(*inputs, targets)
    with pytest.raises(kaio.ArgumentError, match="writes into 'out'"):
        op(inputs[0].requires_grad_(), *inputs[1:], targets, out=out)


X, T = np.zeros((2, 3), np.float32), np.zeros(2, np.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cross_entropy(X, X), "'targets' must be of integers"),
        (lambda: cross_entropy(T, T), "'logits' must be of f16"),
        (lambda: cross_entropy(X, T[:1]), r"'targets' must have the shape \(2,\)"),
        (lambda: cross_entropy(X[0, 0, ...], T), "has no axes"),
        (lambda: cross_entropy(X[:0, :0], T[:0]), "no classes"),
        (lambda: cross_entropy(X, T, reduction="max"), "reduction must be"),
        (lambda: cross_entropy(X, T, label_smoothing=1.5), "from 0 to 1"),
        (lambda: cross_entropy(X, T, ignore_index=0.5), "must be an integer"),
        (lambda: linear_cross_entropy(X, X.T, T), r"the shape \(classes, 3\)"),
        (lambda: linear_cross_entropy(X, np.eye(3), T), "convert one"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        call()
