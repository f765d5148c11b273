"""Runs a program both ways, and judges it."""

import contextlib
import itertools
import linecache
import math
import os
import re
import traceback
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import kaio
from kaio.dsl._gradients import _checkpoints
from kaio.torch import custom_op
from tests.fuzz.gradients import reference
from tests.fuzz.gradients.programs import generate
from tests.fuzz.shrink import shrink

#: An element may be off by this share of its own size plus that of the array's typical element.
TOLERANCES = {"f64": 1e-9, "f32": 5e-4, "f16": 2e-3, "bf16": 1e-2}
#: A program is well conditioned if rounding each step to these bits hardly changes its results.
COARSE_BITS = {"f64": 49, "f32": 22}
_DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.half, "bf16": torch.bfloat16}
_NAMES = (f"<gradients {number}>" for number in itertools.count())


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""
    detail: str = ""


def _error(found, expected):
    """Return the largest difference, in the units of the tolerances."""
    scale = np.abs(expected) + np.abs(expected).mean() + 0.01
    return np.nan_to_num(np.abs(found - expected) / scale, nan=math.inf).max()


def expectation(program):
    """Return the reference's results, or None near a jump or a kink, or if they are chaotic."""
    try:
        exact, coarse = (reference.run(program, e) for e in (53, COARSE_BITS[program.real]))
    except ArithmeticError:
        return None
    limit = TOLERANCES[program.precision] / 8
    return exact if all(_error(coarse[name], exact[name]) < limit for name in exact) else None


def _operator(program):
    name = next(_NAMES)
    linecache.cache[name] = len(program.source), None, program.source.splitlines(True), name
    scope = {"kaio": kaio, "np": np, "math": math, "block": kaio.block, "warp": kaio.warp}
    scope |= {"real": getattr(kaio, program.real), "dataclass": dataclass, "__name__": __name__}
    scope |= {"half": kaio.f16, "brain": kaio.bf16, "single": kaio.f32}
    exec(compile(program.source, name, "exec"), scope)
    if program.kind == "elementwise":
        return kaio.elementwise(scope["kernel"])
    outputs = {
        key: lambda c, shape=each.shape: c.x.new_zeros(shape)
        for key, each in program.weights.items()
    }
    size = {"over": program.grid * program.block} if program.is_flat else {"grid": program.grid}
    kernel = kaio.kernel(block=(program.block // program.height, program.height))(scope["kernel"])
    return custom_op(kernel, outputs=outputs, backward="auto" if program.wanted else None, **size)


def _results(program, device):
    """Yield the outputs, and then the gradients, each with its name."""
    place, arguments = device if device.startswith("cuda") else "cpu", {}
    for name, each in program.arguments.items():
        if isinstance(each, np.ndarray):
            each = torch.tensor(each).to(place, _DTYPES.get(program.dtypes.get(name)))
        arguments[name] = each.requires_grad_() if name in program.wanted else each
    outputs = _operator(program)(*arguments.values())
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    yield from zip(program.weights, outputs, strict=True)
    if program.wanted:
        weights = program.weights.values()
        weights = [torch.tensor(w).to(e) for w, e in zip(weights, outputs, strict=True)]
        inputs = [arguments[name] for name in program.wanted]
        gradients = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
        yield from zip((f"gradient of {e}" for e in program.wanted), gradients, strict=True)


def _few_checkpoints(program):
    """With three, even a short loop must work most of its states out again."""
    if not program.has_few_checkpoints:
        return contextlib.nullcontext()
    return mock.patch.multiple(_checkpoints, _STACK_BYTES=0, _LEAST_SLOTS=3)


def compare(program, expected, device):
    """`device` must be the current one."""
    try:
        with _few_checkpoints(program):
            results = [*_results(program, device)]
        for name, found in results:
            found, dtype = found.detach().double().cpu().numpy(), program.dtypes.get(name[12:])
            limit = max(TOLERANCES[program.precision], TOLERANCES.get(dtype, 0))
            if (error := _error(found, expected[name])) > limit:
                what = "a gradient" if dtype or not program.wanted else "an output"
                return Outcome("wrong", what, f"\n{name} is off by {error:.2g}")
    except kaio.CompileError as error:
        reason = re.sub(r"^\S+ \S+: ", "", str(error).partition("\n")[0])
        verdict = "error" if re.match(r"\w+Error", reason) else "refused"
        return Outcome(verdict, re.sub(r"\b\d+", "N", reason)[:110], f"\n{error}")
    except Exception as error:
        return Outcome("error", type(error).__name__, f"\n{traceback.format_exc(-4)}")
    return Outcome("right")


def well_conditioned(seed, kind=None):
    """Return the seed's first such program, and what is expected of it."""
    programs = (generate(seed, attempt, kind) for attempt in itertools.count())
    return next((each, found) for each in programs if (found := expectation(each)))


def run(job, kind, failing, seconds):
    seed, device = job
    os.environ["KAIO_DEVICE"] = device
    torch.set_num_threads(1)
    program, expected = well_conditioned(seed, kind)
    outcomes = [compare(program, expected, device)]

    def still_fails(smaller):
        try:
            expected = expectation(smaller)
        except Exception:  # the edit removed something that is needed
            return False
        if expected and (found := compare(smaller, expected, device))[:2] == outcomes[0][:2]:
            outcomes.append(found)
            return True
        return False

    if outcomes[0].verdict in failing:
        program = shrink(program, still_fails, seconds)
    return seed, device, program, outcomes[-1]
