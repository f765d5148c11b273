"""Has JAX make a call of an op: in a program that it is tracing, or on several devices."""

from typing import TYPE_CHECKING, Any

from kaio._errors import ArgumentError
from kaio._operators._views import Argument, View
from kaio._types._signature import ConstSpec
from kaio.jax._calls import call, is_array, layout, without_derivative

if TYPE_CHECKING:
    from kaio._operators._op import Op


def record(op: "Op", arguments: dict[str, Any], outs: tuple[Any, ...], options: Any) -> Any:
    if outs:
        raise ArgumentError(f"{op.name}: JAX's arrays can't be written into, so leave out 'out'")
    results = [(each.dtype, each.shape) for each in op.foresee(arguments, _view, options)]
    names = [name for name, value in arguments.items() if is_array(value)]
    others = arguments | dict.fromkeys(names)

    def work(inputs: list[Any], made: list[Any]) -> None:
        op(others | dict(zip(names, inputs, strict=True)), tuple(made), *options)

    key = op, tuple(names), ConstSpec((*others.items(), options))
    function = without_derivative(op.name, lambda *x: call(op.name, key, work, x, results, {}), "")
    made = function(*[arguments[name] for name in names])
    return made[0] if len(made) == 1 else tuple(made)


def _view(slot: int, name: str, value: Any) -> Argument:
    if is_array(value):
        return View.dense(slot, *layout(value, f"argument {name!r}"))
    if hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"argument {name!r} must be an array of JAX or NumPy, as another is traced or sharded"
        )
    return None
