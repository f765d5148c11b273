"""What all ops do alike: check their arrays, make their results, and remember their plans."""

import functools
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

from kaio._errors import ArgumentError
from kaio._operators._call import Call, Pair, is_number, not_an_array
from kaio._operators._kinds import Maker, Reader, allocator, mark_written, reader_for
from kaio._operators._plan import Plan, Runner
from kaio._operators._tracers import recorder_for, torch_is_watching
from kaio._operators._views import Argument, Number, Result, View
from kaio.runtime import Device
from kaio.runtime._queue._torch import is_compiling

_MOST_KEPT = 1024


class _Known(NamedTuple):
    """What a call needs if it is like one that has been checked."""

    run: Runner
    allocators: list[Maker]
    #: The position of the array whose library makes new ones.
    model: int
    pairs: list[Pair]


class Op:
    """`results(arguments, *options)` checks views of the arguments and returns a `Result` for each
    output. `plan(made, arguments, outputs, *options)` adds the launches, unless all are empty.

    The arguments in `arrays` must be arrays, and others may be numbers or None as well. An output
    may be the very same array as any argument that is not in `kept`.
    """

    def __init__(
        self,
        name: str,
        results: Callable[..., list[Result]],
        plan: Callable[..., None],
        arrays: Collection[str] = (),
        kept: Collection[str] = (),
    ) -> None:
        self.name, self.results = name, results
        self._add_launches, self._arrays, self._kept = plan, arrays, kept
        self._readers: dict[type, Reader] = {}
        self._known: dict[Hashable, _Known] = {}
        self._plan = functools.lru_cache(_MOST_KEPT)(self._new_plan)

    def forget(self) -> None:
        self._known.clear()
        self._plan.cache_clear()

    def __call__(self, arguments: dict[str, Any], out: Any, *options: Hashable) -> Any:
        """Return the result, or a tuple of several. Equal `options` must mean the same."""
        outs = () if out is None else out if type(out) is tuple else (out,)
        if torch_is_watching():
            if not is_compiling():
                return self._check_and_run(arguments, outs, options, None)
            from kaio.torch._recorder import compile_call

            return compile_call(self, arguments, outs, options)
        values = [*arguments.values(), *outs]
        try:
            layouts, addresses = zip(*[self._readers[type(x)](x) for x in values], strict=True)
            known = self._known.get(key := (layouts, len(outs), options))
        except Exception:  # the checks below say what is wrong, if anything is
            known = key = None
        if known is None or (known.pairs and any(p.may_clash(addresses) for p in known.pairs)):
            return self._check_and_run(arguments, outs, options, key)
        model = values[known.model]
        if not outs:
            outs = tuple([allocate(model) for allocate in known.allocators])
            values += outs
        else:
            mark_written(outs)
        known.run(values, model)
        return outs[0] if len(outs) == 1 else outs

    def _check_and_run(
        self, arguments: dict[str, Any], outs: tuple[Any, ...], options: Any, key: Hashable
    ) -> Any:
        if record := recorder_for([*arguments.values(), *outs]):
            return record(self, arguments, outs, options)
        try:
            call = Call(arguments, outs, self._arrays)
            results = self.results(call.arguments, *options)
            outputs = call.add_outputs(results, self._kept)
            plan = self._plan(call.device, call.arguments, outputs, options)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from error.__cause__
        mark_written(outs)
        run = plan.runner(call.model)
        run(list(call.values), call.model)
        for value in (*arguments.values(), *outs):
            if reader := reader_for(value):
                self._readers[type(value)] = reader
        if key is not None and call.model_position is not None and not call.has_host_arrays:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            allocators = [allocator(call.model, call.device, *result) for result in results]
            self._known[key] = _Known(run, allocators, call.model_position, call.pairs)
        made = call.finish()
        return made[0] if len(made) == 1 else tuple(made)

    def foresee(
        self, arguments: dict[str, Any], view: Callable[[int, str, Any], Argument], options: Any
    ) -> list[Result]:
        """Check a call that a tracer records. `view(slot, name, value)` knows its own values."""
        views = []
        try:
            for slot, (name, value) in enumerate(arguments.items()):
                found = view(slot, name, value) or (
                    Number(slot, type(value)) if is_number(value) else None
                )
                if type(found) is not View and name in self._arrays:
                    raise not_an_array(name, value)
                if found is None and value is not None:
                    raise not_an_array(name, value)
                views.append(found)
            return self.results(tuple(views), *options)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from error.__cause__

    def _new_plan(
        self, device: Device, given: tuple[Argument, ...], outputs: tuple[View, ...], options: Any
    ) -> Plan:
        plan = Plan(device, (*given, *outputs))
        if not all(0 in output.shape for output in outputs):
            self._add_launches(plan, given, outputs, *options)
        return plan
