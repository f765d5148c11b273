"""The operator behind each of kaio's ops, which plans its launches for the shapes of a call."""

import functools
from collections.abc import Callable, Collection, Container, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kaio._cache import BoundedDict
from kaio._errors import ArgumentError
from kaio._operators._backward import Backward
from kaio._operators._call import Call, Pair, check_outs, is_number, out_names
from kaio._operators._functions import options_like
from kaio._operators._operator import Effects, Framework, Named, Operator, Options
from kaio._operators._plan import Plan, Runner, allocator
from kaio._operators._splitting import Splitting
from kaio._operators._tracers import (
    framework_for,
    is_spread_by_jax,
    is_traced_by_jax,
)
from kaio._operators._views import Argument, Number, Result, View
from kaio._torch_hooks import autocast_is_on, torch_mode_is_active
from kaio.runtime import Device
from kaio.runtime._arrays._adapters import adapter_for, not_an_array
from kaio.runtime._arrays._adapters._base import Fingerprint, Maker
from kaio.runtime._arrays._adapters._torch import bump_versions
from kaio.runtime._queue._libraries import is_compiling, is_tensor

_CACHED_CALLS = 2048


class _Known(NamedTuple):
    """The cached result of checking a call, which lets calls like it skip the checks."""

    run: Runner
    allocators: list[Maker]
    #: The position of the argument whose library allocates the results and temporaries.
    model: int
    pairs: list[Pair]


class PlannedOperator(Operator):
    """An op, made of two functions and perhaps a backward.

    `results(arguments, *options)` checks views of the arguments and returns a `Result` for each
    output. `plan(made, arguments, outputs, *options)` adds the launches, unless all are empty.
    The arguments in `arrays` must be arrays, and others may be numbers or None as well. An output
    may be the very same array as any argument that is not in `no_overlap`. Under `torch.autocast`,
    the arguments in `autocast` are converted first.

    The launches may write parts of the arguments in `updates`, which must overlap no other. Under
    JAX a new array for each of them follows the outputs.
    """

    def __init__(
        self,
        name: str,
        results: Callable[..., list[Result]],
        plan: Callable[..., None],
        arrays: Collection[str] = (),
        no_overlap: Container[str] = (),
        backward: Backward | None = None,
        *,
        splitting: Splitting | None = None,
        autocast: Collection[str] = (),
        updates: Collection[str] = (),
    ) -> None:
        super().__init__(name, backward)
        self.results, self._add_launches = results, plan
        self._arrays, self._no_overlap, self._updates = arrays, no_overlap, updates
        self.splitting, self._autocast = splitting or Splitting({}), autocast
        #: The fingerprint function for each class of argument that has run directly. Tracers never
        #: do, so they always miss the cache.
        self._fingerprints: dict[type, Fingerprint] = {}
        self._known = BoundedDict[Hashable, _Known](_CACHED_CALLS)
        self._plan = functools.lru_cache(_CACHED_CALLS // 2)(self._new_plan)

    def forget(self) -> None:
        """Drop the cached plans."""
        self._known.clear()
        self._plan.cache_clear()

    def __call__(self, arguments: Named, out: Any, *options: Hashable) -> Any:
        """Return the result, or a tuple of several."""
        outs = () if out is None else out if type(out) is tuple else (out,)
        if (is_followed := torch_mode_is_active()) and is_compiling():
            from kaio._operators._torch._compile import opaque

            made = opaque(_compiled_call, (arguments, outs), self, options)
            return _unpacked(outs) if outs else made
        if self._autocast and not outs and autocast_is_on():
            from kaio._operators._torch._autocast import autocast

            arguments = autocast(arguments, self._autocast)
        if is_followed:
            return _unpacked(self._check_and_run(arguments, outs, options, None))
        values = [*arguments.values(), *outs]
        kinds: list[Hashable] = [len(outs), options]
        addresses = []
        try:
            for value in values:
                kind, address = self._fingerprints[type(value)](value)
                kinds.append(kind)
                addresses.append(address)
            known = self._known.get(key := tuple(kinds))
        except Exception:  # take the slow path, which reports any real error
            known = key = None
        if known is None or (known.pairs and any(p.may_clash(addresses) for p in known.pairs)):
            return _unpacked(self._check_and_run(arguments, outs, options, key))
        model = values[known.model]
        if not outs:
            outs = tuple([allocate(model) for allocate in known.allocators])
            values += outs
        else:
            bump_versions([*filter(is_tensor, outs)])
        if self._updates:
            self._report_updates(arguments)
        known.run(values, model)
        return outs[0] if len(outs) == 1 else outs

    def _report_updates(self, arguments: Named) -> None:
        bump_versions([arguments[name] for name in self._updates if is_tensor(arguments[name])])

    def _check_and_run(
        self, arguments: Named, outs: tuple[Any, ...], options: Options, key: Hashable
    ) -> Sequence[Any]:
        values = [*arguments.values(), *outs]
        if apply := framework_for(values, [arguments[name] for name in self._updates]):
            if outs and (is_traced_by_jax(values) or is_spread_by_jax(values)):
                raise ArgumentError(
                    f"{self.name}: JAX's arrays can't be written into, so leave out 'out'"
                )
            made = apply(
                self, arguments | dict(zip(out_names(len(outs)), outs, strict=True)), options
            )
            return outs or made
        try:
            call = Call(arguments, outs, self._arrays)
            results = self.results(call.arguments, *options)
            call.add_updates(self._updates)
            outputs = call.add_outputs(results, self._no_overlap)
            plan = self._plan(call.device, call.arguments, outputs, options)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from error.__cause__
        bump_versions([*filter(is_tensor, outs)])
        self._report_updates(arguments)
        run = plan.runner(call.model)
        run(list(call.values), call.model)
        for value in values:
            if fingerprint := _fingerprint_for(value):
                self._fingerprints[type(value)] = fingerprint
        if key is not None and call.model_position is not None and not call.has_host_arrays:
            allocators = [allocator(call.model, call.device, *result) for result in results]
            self._known[key] = _Known(run, allocators, call.model_position, call.pairs)
        return call.finish()

    def infer_outputs(self, given: Named, options: Options, framework: Framework) -> Named:
        arguments, outs = _split(given)
        try:
            views = [self._view(slot, *item, framework) for slot, item in enumerate(given.items())]
            try:
                results = self.results(tuple(views[: len(arguments)]), *options)
            except TypeError:  # the checks failed on symbolic sizes, so specialise on their values
                fixed = [_with_fixed_sizes(view, framework) for view in views[: len(arguments)]]
                results = self.results(tuple(fixed), *options)
            check_outs([Result(out.dtype, out.shape) for out in views[len(arguments) :]], results)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from error.__cause__
        made = [] if outs else [framework.empty(each, [*arguments.values()]) for each in results]
        return dict(zip(out_names(len(made)), made, strict=True))

    def _view(self, slot: int, name: str, value: Any, framework: Framework) -> Any:
        if view := framework.view(slot, value, f"argument {name!r}"):
            return view
        number = framework.number_type(value) or (type(value) if is_number(value) else None)
        if name in self._arrays or _is_out(name) or not (number or value is None):
            raise not_an_array(name, value)
        return Number(slot, number) if number else None

    def effects(self, named: Named, framework: Framework) -> Effects:
        written = frozenset([*filter(_is_out, named), *self._updates])
        return Effects(written, overwrites=not self._updates)

    def run(self, named: Named, options: Options) -> None:
        self(*_split(named), *options)

    def _new_plan(
        self, device: Device, given: tuple[Argument, ...], outputs: tuple[View, ...], options: Any
    ) -> Plan:
        plan = Plan(device, given, outputs)
        if self._updates or not all(0 in output.shape for output in outputs):
            self._add_launches(plan, given, outputs, *options)
        return plan


def _compiled_call(arguments: Named, outs: Any, operator: PlannedOperator, options: Options) -> Any:
    made = operator(arguments, outs or None, *options_like(options))
    return None if outs else made


def _unpacked(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _is_out(name: str) -> bool:
    return name.partition("[")[0] == "out"


def _split(named: Named) -> tuple[Named, tuple[Any, ...]]:
    arguments = {name: value for name, value in named.items() if not _is_out(name)}
    return arguments, tuple(named.values())[len(arguments) :]


def _with_fixed_sizes(view: Argument, framework: Framework) -> Argument:
    if type(view) is not View:
        return view
    return view.with_axes([(framework.fixed(n), framework.fixed(step)) for n, step in view.axes()])


def _fingerprint_for(value: Any) -> Fingerprint | None:
    if value is None or isinstance(value, int | float | np.generic):
        return lambda x: (type(x), 0)
    adapter = adapter_for(value)
    return adapter.fingerprint(value) if adapter else None
