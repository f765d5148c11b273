"""Finds the kernels that a call of an op would launch, and has ptxas compile them."""

import sys
from unittest import mock

import pytest

import kaio
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from tests import ptxas

_clean = set()


def forget_plans():
    """Drop every op's cached plans, so that its next call chooses its kernels again."""
    for name, module in list(sys.modules.items()):
        if name.startswith("kaio.ops."):
            for value in vars(module).values():
                if isinstance(value, PlannedOperator):
                    value.forget()


def launched_kernels(target, call):
    """Return the specializations that `call` would launch, without running them.

    `call` gets a function that allocates on a simulator of the target, and calls an op.
    """
    launched = []

    def specialize(plan, kernel, grid, settings):
        def note(*values):
            names = kernel.__signature__.parameters
            launched.append(kernel.specialize(**dict(zip(names, values, strict=False))))

        return note

    forget_plans()
    try:
        with mock.patch.object(Plan, "_launcher", specialize):
            call(kaio.Device(f"sim:{target}", checks=False).alloc_empty)
    finally:
        forget_plans()
    assert launched
    return launched


def assert_compiles_cleanly(target, call, spill_bytes=0):
    """ptxas reports a serialised wgmma or an ignored setmaxnreg only in notes, named C75xx."""
    if not ptxas.for_target(target):
        pytest.skip("needs NVIDIA's ptxas wheels")
    for kernel in launched_kernels(target, call):
        if (text := kernel.ptx(target)) not in _clean:
            stats = kaio.stats(kernel, target)
            assert max(stats.spill_stores, stats.stack_bytes) <= spill_bytes, stats
            assert not stats.notes, stats
            _clean.add(text)
