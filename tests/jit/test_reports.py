"""What a kernel prints, and how its faults are raised."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kaio
from kaio import Array, f32, i32


def require_small(value):
    assert value < 10, f"{value} is too big"


@kaio.kernel
def check_all(x: Array[i32]):
    i = kaio.global_idx.x
    require_small(x[i])
    x[i] = 0


@pytest.mark.usefixtures("early_wrapper")
def test_print(device, capsys):
    @kaio.kernel
    def report(x: Array[f32], n: i32):
        for i in range(n):
            print(i - 1, f"{x[i]:6.2f}|", x[i] > 0, x[i])

    x = device.alloc_from([0.1, -2.5], f32)
    for _ in range(2):
        report[1, 1](x, 2)
        assert capsys.readouterr().out == "-1   0.10| True 0.1\n0  -2.50| False -2.5\n"


def test_dropped_output_is_reported(capsys):
    @kaio.kernel
    def flood():
        i = kaio.global_idx.x
        print(*[i] * 15)

    flood.over(10_240)()
    out, err = capsys.readouterr()
    assert out.count("\n") == 8192
    assert "dropped after 8192 prints" in err


def test_a_failed_assert_names_its_place_and_leaves_host_arrays_and_the_device_intact():
    x = np.array([1, 2, 3, 4, 5, 66], np.int32)
    with pytest.raises(kaio.KernelError) as caught:
        check_all[2, 3](x)
    first, source, caller = str(caught.value).splitlines()
    assert f"test_reports.py:{require_small.__code__.co_firstlineno + 1}:" in first
    assert first.endswith("66 is too big, in block (1, 0, 0), thread (2, 0, 0)")
    assert source.startswith("    assert value < 10")
    assert caller.endswith(f"reports.py:{check_all.__wrapped__.__code__.co_firstlineno + 3}")
    assert x.tolist() == [1, 2, 3, 4, 5, 66]
    check_all[1, 5](x)
    assert x.tolist() == [0, 0, 0, 0, 0, 66]


@pytest.mark.parametrize("switch", ["decorator", "environment"])
@pytest.mark.usefixtures("early_wrapper")
def test_checked_mode_reports_an_index_after_what_was_printed(device, capsys, monkeypatch, switch):
    monkeypatch.setenv("KAIO_CHECK", "1" if switch == "environment" else "0")

    @kaio.kernel(check=switch == "decorator")
    def poke(x: Array[i32], i: i32):
        print("poking", i)
        x[i] = 1

    x = device.alloc_zeros(8, i32)
    poke[1, 1](x[:4], 3)
    with pytest.raises(kaio.OutOfBoundsError, match=r"test_reports\.py:\d+"):
        poke[1, 1](x[:4], 4)
    assert capsys.readouterr().out == "poking 3\npoking 4\n"
    assert x.to_host().tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.gpu
def test_an_asynchronous_assert_is_raised_by_the_next_call_that_waits():
    code = (
        "import kaio, tests.jit.test_reports as test\n"
        "x = kaio.Device().alloc_from([1, 77], kaio.i32)\n"
        "test.check_all[1, 2](x)\n"
        "print('queued')\n"
        "x.to_host()\n"
    )
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert result.stdout == "queued\n"
    assert result.stderr.count("Traceback") == 1
    assert "KernelError" in result.stderr
    assert "77 is too big, in block (0, 0, 0), thread (1, 0, 0)" in result.stderr
