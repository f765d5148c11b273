"""Has ptxas compile the kernels that a call of an op would launch, without running them."""

from unittest import mock

import pytest

import kaio
from kaio._operators._plan import Plan
from tests import ptxas

_clean = set()


def assert_compiles_cleanly(op, target, call):
    """`call` gets a function that allocates on a simulator of the target, and calls the op.

    ptxas tells of a serialised wgmma or an ignored setmaxnreg only in notes, named C75xx.
    """
    if not ptxas.for_target(target):
        pytest.skip("needs NVIDIA's ptxas wheels")
    launched = []

    def specialize(plan, kernel, grid, settings):
        def note(*values):
            names = kernel.__signature__.parameters
            launched.append(kernel.specialize(**dict(zip(names, values, strict=False))))

        return note

    op.forget()
    try:
        with mock.patch.object(Plan, "_launcher", specialize):
            call(kaio.Device(f"sim:{target}", checks=False).alloc_empty)
    finally:
        op.forget()
    assert launched
    for kernel in launched:
        if (text := kernel.ptx(target)) not in _clean:
            stats = kaio.stats(kernel, target)
            assert (stats.spill_stores, stats.stack_bytes, stats.notes) == (0, 0, ()), stats
            _clean.add(text)
