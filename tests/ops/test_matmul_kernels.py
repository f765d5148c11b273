"""Each way of running matmul's kernels is right, and ptxas compiles it without complaint."""

import itertools
import math
import os
import re

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import matmul
from kaio.ops._matmul import _ampere, _hopper, _launches, _plain, _rules
from tests.ops.compiled import assert_compiles_cleanly, forget_plans
from tests.ops.products import DENSE, PADDED, TRANSPOSED, check_product, integers, rounded

Hopper, Ampere, Plain = _hopper.Config, _ampere.Config, _plain.Config
PATHS = {Hopper: "hopper", Ampere: "ampere", Plain: "plain"}
ALIGNED, TURNED = (PADDED,) * 3, (TRANSPOSED, TRANSPOSED, PADDED)
ODD_OUT = PADDED, PADDED, DENSE


@pytest.fixture
def use_config(force, device):
    """Run a configuration on two multiprocessors, so that small shapes take several waves."""

    def use(config, parts=1):
        if type(config) is Hopper and device.info().target != "sm_90a":
            pytest.skip("needs sm_90a")

        def choose(info, path, product, form):
            return _rules.with_grid(info._replace(multiprocessors=2), product, config, parts)

        force(_launches, "path_for", lambda *_: PATHS[type(config)])
        force(_launches, "choose", choose)

    return use


@pytest.mark.parametrize(
    ("config", "parts", "dtype", "sizes", "layouts"),
    [
        (Hopper(128, 256, 3, cluster=2, defers=True), 1, bf16, (130, 520, 264), ALIGNED),
        (Hopper(128, 192, 2, defers=True, output="threads"), 1, f16, (130, 391, 192), ODD_OUT),
        (Hopper(128, 192, 2, cluster=2), 1, bf16, (130, 200, 72), TURNED),
        (Hopper(128, 128, 2, cluster=2, alternates=True), 1, bf16, (140, 392, 136), ALIGNED),
        (Hopper(64, 64, 3, alternates=True), 1, f32, (130, 136, 40), ALIGNED),
        (Hopper(64, 64, 3, consumers=1), 3, f16, (70, 72, 420), ALIGNED),
        (Ampere(128, 256, 128, 3, (2, 4), 1), 1, bf16, (130, 264, 136), ALIGNED),
        (Ampere(128, 128, 64, 3, (2, 2), 2), 2, f16, (130, 130, 136), TURNED),
        (Plain(128, 256, 32, (8, 16), unrolled=8), 1, f32, (130, 260, 100), ALIGNED),
        (Plain(128, 128, 16, (8, 8), 2), 2, f32, (130, 130, 70), TURNED),
    ],
    ids=lambda item: type(item).__module__.rpartition("_")[2] if type(item) in PATHS else "",
)
def test_the_configurations_for_large_products(
    device, use_config, config, parts, dtype, sizes, layouts
):
    (m, n, k), tf32 = sizes, dtype is f32 and type(config) is not Plain
    use_config(config, parts)
    check_product(device, dtype, (m, k), (k, n), layouts, tf32=tf32)


@pytest.mark.parametrize(
    "config",
    [Hopper(128, 128, 2, alternates=True, loops=True), Hopper(128, 192, 2, defers=True)],
    ids=["in a loop", "deferred"],
)
def test_each_piece_of_an_epilogue_gets_its_own_operands(device, use_config, config):
    a, b = integers((2, 130, 192), 1), integers((192, 200), 2)
    rows, whole = integers((130, 1), 3), integers((2, 130, 200), 4)
    use_config(config)
    a_, b_, *operands = (device.alloc_from(each.astype(bf16.dtype)) for each in (a, b, rows, whole))
    result = matmul(a_, b_, epilogue=lambda x, row, own: x * row + own, operands=tuple(operands))
    expected = rounded(a @ b * rows + whole, bf16)
    np.testing.assert_array_equal(result.to_host().astype(np.float64), expected)


def bias(total, offset):
    return total + offset


def gelu(total, offset):
    x = total + offset
    return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))


CUBE = (4096,) * 3
#: The benchmarks' shapes, and one for each kernel of the other targets.
COMPILED = [
    *(("sm_90a", bf16, sizes, None) for sizes in [CUBE, (2048,) * 3, (1024,) * 3, (512,) * 3]),
    *(
        ("sm_90a", bf16, s, None)
        for s in [(1000, 3000, 5000), (16, 14336, 4096), (4095, 4097, 4099)]
    ),
    ("sm_90a", bf16, CUBE, bias),
    ("sm_90a", f16, CUBE, gelu),
    ("sm_90a", f16, (256, 256, 16384), bias),
    ("sm_90a", "tf32", CUBE, None),
    ("sm_90a", f32, CUBE, None),
    ("sm_90a", f64, (1, 4096, 4096), None),
    ("sm_80", bf16, CUBE, None),
    ("sm_80", f16, (16, 4096, 4096), None),
    ("sm_86", bf16, CUBE, bias),
    ("sm_86", f32, CUBE, None),
    ("sm_70", f16, CUBE, None),
]
if os.environ.get("KAIO_ALL_CASES"):
    _SIZES = {sizes for _, _, sizes, _ in COMPILED} | {
        (3072,) * 3,
        (8191, 8193, 256),
        (31, 20000, 999),
    }
    _KINDS = ["sm_70", "sm_80", "sm_86", "sm_90a"], [bf16, f32, "tf32", f64]
    COMPILED = list(itertools.product(*_KINDS, sorted(_SIZES), [None, bias, gelu]))


@pytest.mark.parametrize(
    ("target", "dtype", "sizes", "epilogue"), COMPILED, ids=lambda x: getattr(x, "__name__", str(x))
)
def test_no_kernel_spills_or_draws_a_note(target, dtype, sizes, epilogue):
    (m, n, k), element = sizes, f32 if dtype == "tf32" else dtype

    def call(empty):
        a, b, *operands = (empty(shape, element) for shape in [(m, k), (k, n), n])
        options = {"epilogue": epilogue, "operands": tuple(operands)} if epilogue else {}
        matmul(a, b, tf32=dtype == "tf32", **options)

    assert_compiles_cleanly(target, call)


@pytest.mark.sim
def test_each_target_gets_its_own_kind_of_kernel(monkeypatch, tmp_path):
    forget_plans()
    monkeypatch.setenv("KAIO_DUMP_PTX", str(tmp_path))
    for target in ("sm_75", "sm_89", "sm_90a", "sm_100"):
        check_product(kaio.Device(f"sim:{target}"), f16, (40, 16), (16, 40))
        (dump,) = tmp_path.glob(f"matmul*-{target}-*")
        used = set(re.findall(r"^\s+(wgmma|mma)\.", dump.read_text(), re.MULTILINE))
        assert used == {"sm_75": set(), "sm_90a": {"wgmma"}}.get(target, {"mma"})
