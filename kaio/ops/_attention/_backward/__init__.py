"""The gradients of attention.

With `p` for the softmax's weights and `grad` for the result's gradient, the scores' gradient is
`ds = p * (grad @ v.T - delta)`, where `delta` is each row's `sum(grad * out) - grad_lse`. Then
`dq = ds @ k * scale`, `dk = ds.T @ q * scale` and `dv = p.T @ grad`. The kernels make `p` again,
a tile at a time, from the log-sum-exp that the forward kept.
"""

from collections.abc import Collection
from typing import Any

import kaio
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result
from kaio.ops._attention._arguments import Options
from kaio.ops._attention._backward._bias import partial_sums
from kaio.ops._attention._backward._launches import add_launches
from kaio.ops._attention._splitting import AttentionSplitting
from kaio.ops._reduce import sum_to_shape


def check_wanted(wanted: Collection[str], options: Options) -> None:
    """Refuse a forward call whose gradients could not be given."""
    if "pages" in options.names:
        raise kaio.ArgumentError(
            "attention: a paged cache has no gradient, so call it under no_grad or stop_gradient, "
            "or pass packed sequences with starts="
        )
    for name in sorted(name for name in wanted if name.startswith("operands")):
        raise kaio.ArgumentError(
            f"attention: argument {name!r} needs a gradient, which operands don't get. Pass what "
            "is learned as bias=, or detach it"
        )


def gradients_of_result(
    grad: Any, *options: Any, out: Any, lse: Any, wanted: Collection[str], **given: Any
) -> dict[str, Any]:
    return gradients(grad, None, *options, out=out, lse=lse, wanted=wanted, **given)


def gradients(
    grad: Any,
    grad_lse: Any,
    *options: Any,
    out: Any,
    lse: Any,
    wanted: Collection[str],
    **given: Any,
) -> dict[str, Any]:
    arguments = {name: given[name] for name in ("q", "k", "v", "scale", *Options(*options).names)}
    arguments |= {"result": out, "lse": lse, "grad": grad, "grad_lse": grad_lse}
    learned = tuple(name for name in ("sinks", "bias") if name in wanted)
    made = ATTENTION_BACKWARD(arguments, None, *options, learned)
    found = dict(zip(("q", "k", "v", *learned), made, strict=True))
    for name in learned:
        own = given[name].shape
        shape = (*own, 1) if name == "sinks" else own
        found[name] = sum_to_shape(found[name], shape, given[name].dtype).reshape(own)
    return found


def _results(arguments: tuple[Any, ...], *options: Any) -> list[Result]:
    """The gradients of the sinks and the bias are still to be summed."""
    results = [Result(each.dtype, each.shape) for each in arguments[:3]]
    lse, extras = arguments[-3], Options(*options[:-1]).extras(arguments)
    if "sinks" in options[-1]:
        results.append(Result(lse.dtype, lse.shape))
    if "bias" in options[-1]:
        results.append(partial_sums(arguments[0], arguments[1], extras))
    return results


ATTENTION_BACKWARD = PlannedOperator(
    "attention_backward",
    _results,
    add_launches,
    arrays=("q", "k", "v", "result", "lse", "grad"),
    splitting=AttentionSplitting(("lse", "grad_lse", "out[3]")),
)
