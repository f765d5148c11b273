"""Defines operators in torch.ops.kaio, one for each kind of call that a tracer meets.

Each returns nothing, and writes into tensors that torch's own operators made. A graph therefore
shows every shape and dtype, so torch's cached graphs stay valid when a kernel changes.
"""

import functools
import itertools
import keyword
import re
import threading
from collections.abc import Sequence
from typing import Any

import torch

from kaio._errors import ArgumentError
from kaio._operators._functions import require_current
from kaio._operators._operator import Effects, Named, Operator, Options
from kaio._operators._torch._framework import TORCH
from kaio._operators._torch._tensors import SYMBOL_TYPES, fixed, refuse_gradient, share_memory
from kaio._operators._torch._views import place_of, view_at
from kaio._operators._trees import Skeleton, by_path, paths, unflatten
from kaio._torch_hooks import functionalized_base
from kaio._types._signature import ConstSpec

_SCHEMA_TYPES = {int: "SymInt", float: "Scalar", bool: "bool"}
_INT64 = range(-(2**63), 2**63)

_library = torch.library.Library("kaio", "FRAGMENT")
_lock = threading.RLock()
_operators: dict[Any, Any] = {}
_taken = {"opaque_clone"}


def _empty_strided_like(x: Any) -> Any:
    return x.new_empty_strided(x.shape, x.stride())


_library.define("opaque_clone(Tensor x) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_library.impl(
    "opaque_clone", lambda x: _empty_strided_like(x).copy_(x), "CompositeExplicitAutograd"
)
torch.library.register_fake("kaio::opaque_clone", _empty_strided_like, lib=_library)
#: Copies a tensor with its strides. Unlike `clone`, Inductor can't leave it out.
opaque_clone = torch.ops.kaio.opaque_clone.default


def library_call(
    operator: Operator, named: Named, options: Options, effects: Effects, in_place: bool
) -> tuple[Any, list[Any]]:
    """Return a function of torch.ops.kaio that runs this call, and the arguments to give it."""
    skeleton, leaves = by_path(named)
    arguments, layout = list[Any](), list[Any]()
    # For each written view: its position among the arguments and its dtype, and its place.
    views, view_places = list[tuple[int, Any]](), []
    for path, leaf in leaves.items():
        number = _SCHEMA_TYPES.get(SYMBOL_TYPES.get(type(leaf), type(leaf)))
        if isinstance(leaf, torch.Tensor):
            layout.append(f"Tensor(a{len(arguments)}!)" if path in effects.written else "Tensor")
            if path in effects.written and (base := functionalized_base(leaf)) is not None:
                views.append((len(arguments), leaf.dtype))
                view_places.append(place_of(leaf, base))
                leaf = base
        elif number and path not in effects.constant and (type(leaf) is not int or leaf in _INT64):
            layout.append(number)
        else:
            layout.append(ConstSpec(fixed(leaf)))
            continue
        arguments.append(leaf)
    disjoint = _disjoint_pairs(arguments, [each for each in layout if isinstance(each, str)])
    key = operator, skeleton, tuple(layout), disjoint, tuple(views), in_place, ConstSpec(options)
    with _lock:
        if key not in _operators:
            _operators[key] = _define(
                operator, skeleton, layout, disjoint, views, in_place, options, effects
            )
    return _operators[key], arguments + view_places


def _disjoint_pairs(arguments: list[Any], types: list[str]) -> tuple[tuple[int, int], ...]:
    """Return the positions of each pair of a read and a written tensor that share no storage."""
    return tuple(
        (read, written)
        for read, written in itertools.permutations(range(len(types)), 2)
        if types[read] == "Tensor"
        and "!" in types[written]
        and not share_memory(arguments[read], arguments[written])
    )


def _define(
    operator: Operator,
    skeleton: Skeleton,
    layout: list[Any],
    disjoint: tuple[tuple[int, int], ...],
    views: list[tuple[int, Any]],
    in_place: bool,
    options: Options,
    effects: Effects,
) -> Any:
    """Register an operator. For each leaf, `layout` has its schema type or its constant value."""
    template = [each.value if isinstance(each, ConstSpec) else None for each in layout]
    places = [at for at, each in enumerate(layout) if isinstance(each, str)]
    all_paths, names = [*paths(skeleton)], set[str]()
    parameters = [f"{layout[at]} {_fresh(all_paths[at], names)}" for at in places]
    schema = ", ".join(parameters + [f"SymInt[] {_fresh('place', names)}" for _ in views])
    tensors = [(n, all_paths[at]) for n, at in enumerate(places) if "Tensor" in layout[at]]

    def fake(*arguments: Any) -> None:
        # An exported program calls the operator without its autograd wrapper, so check here.
        if torch.is_grad_enabled():
            for n, path in tensors:
                if operator.backward and arguments[n].requires_grad:
                    raise ArgumentError(
                        f"{operator.name}: argument {path!r} needs a gradient, and a program from "
                        "torch.export or make_fx holds no backward of kaio's ops: run it under "
                        "torch.no_grad(), or train the module that it was made from"
                    )
                refuse_gradient(f"{operator.name}: ", path, arguments[n])

    def real(*arguments: Any) -> None:
        fake(*arguments)
        leaves = template.copy()
        for at, argument in zip(places, arguments, strict=False):
            leaves[at] = argument
        # Inductor may drop a clone that looks needless, so that an input that was separate now
        # aliases a written tensor. Clone it again.
        for read, target in disjoint:
            if share_memory(leaves[places[read]], arguments[target]):
                leaves[places[read]] = arguments[read].clone()
        for (n, dtype), place in zip(views, arguments[len(places) :], strict=True):
            leaves[places[n]] = view_at(arguments[n], place, dtype)
        named = unflatten(skeleton, leaves)
        if not effects.is_current():
            _require_declared(operator, named, effects.written)
        require_current(operator.name, options)
        operator.run(named, options)

    # Inductor's cache on disk knows an operator by its name alone, not by its tags.
    name = operator.name + "_in_place" * in_place
    # To give an argument exact strides, Inductor computes a copy of it. A later use of the original
    # is then computed too late, from a tensor that this call has overwritten.
    tags = [torch.Tag.pt2_compliant_tag] + [torch.Tag.flexible_layout] * in_place
    function = define(name, f"({schema}) -> ()", torch.compiler.disable(real), tags)
    torch.library.register_fake(function, fake, lib=_library)
    return function


def define(name: str, schema: str, real: Any, tags: Sequence[Any] = ()) -> Any:
    """Add an operator to torch.ops.kaio, with a number after its name if that is taken."""
    with _lock:
        own_name = _fresh(name, _taken)
    _library.define(own_name + schema, tags=tags)
    _library.impl(own_name, real, "CompositeExplicitAutograd")
    return getattr(torch.ops.kaio, own_name).default


def _require_declared(operator: Operator, named: Named, written: frozenset[str]) -> None:
    """A graph may reuse or share the memory of any tensor that the schema calls read-only."""
    if others := operator.effects(named, TORCH).written - written:
        raise ArgumentError(
            f"a value that {operator.name} captures has changed, and it now writes "
            f"{min(others)!r}: compile again, after torch.compiler.reset()"
        )


@functools.cache
def _reserved() -> frozenset[str]:
    """Return the names that torch's schemas or its generated wrappers can't use for arguments."""
    words = "Tensor int float bool str list self op mode ctx None Ellipsis NoneType inf nan name"
    return frozenset([*keyword.kwlist, *words.split()])


def _fresh(path: str, taken: set[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", path).strip("_")
    stem = stem if stem[:1].isalpha() and stem not in _reserved() else f"kaio_{stem}"
    tries = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
    taken.add(name := next(each for each in tries if each not in taken))
    return name
