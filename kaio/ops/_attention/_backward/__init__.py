"""The gradients of attention.

With `p` for the softmax's weights and `grad` for the result's gradient, the scores' gradient is
`ds = p * (grad @ v.T - delta)`, where `delta` is each row's `sum(grad * out) - grad_lse`. Then
`dq = ds @ k * scale`, `dk = ds.T @ q * scale` and `dv = p.T @ grad`. The kernels make `p` again,
a tile at a time, from the log-sum-exp that the forward kept.
"""

from typing import Any

from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result
from kaio.ops._attention._backward._launches import add_launches


def gradients(
    grad: Any,
    grad_lse: Any,
    causal: bool,
    _keeps_order: bool,
    deterministic: bool,
    q: Any,
    k: Any,
    v: Any,
    scale: Any,
    out: Any,
    lse: Any,
) -> dict[str, Any]:
    arguments = {"q": q, "k": k, "v": v, "result": out, "lse": lse, "grad": grad}
    arguments |= {"grad_lse": grad_lse, "scale": scale}
    return dict(zip("qkv", ATTENTION_BACKWARD(arguments, None, causal, deterministic), strict=True))


def gradients_of_result(
    grad: Any,
    causal: bool,
    keeps_order: bool,
    deterministic: bool,
    q: Any,
    k: Any,
    v: Any,
    scale: Any,
    out: Any,
    lse: Any,
) -> dict[str, Any]:
    return gradients(grad, None, causal, keeps_order, deterministic, q, k, v, scale, out, lse)


def _results(arguments: tuple[Any, ...], *_: Any) -> list[Result]:
    return [Result(each.dtype, each.shape) for each in arguments[:3]]


_BY_QUERY = ("lse", "grad_lse")
_SPLITTING = Splitting(dict.fromkeys(_BY_QUERY, "batch head _") | {"*": "batch head _ _"})
ATTENTION_BACKWARD = PlannedOperator(
    "attention_backward",
    _results,
    add_launches,
    arrays=("q", "k", "v", "result", "lse", "grad"),
    splitting=_SPLITTING,
)
