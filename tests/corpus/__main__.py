"""Runs the whole corpus, and checks that printing each program keeps its machine code."""

import argparse
import itertools
import sys
from functools import partial

import kaio
from tests.corpus import cuda_programs, triton_programs
from tests.corpus.expected import EXPECTED
from tests.parse.cubins import changed_by_printing


def check_printing(ptx):
    changed = changed_by_printing(ptx)
    assert not changed, f"printing changes {changed}"


def trials(device, options):
    for program, target, mode in itertools.product(
        options.programs, options.targets, options.modes
    ):
        ptx = cuda_programs.compiled(program, target, mode)
        module, build = device.load_ptx(ptx), f"{program} {target} {mode}"
        yield build, partial(check_printing, ptx)
        for name in cuda_programs.kernels_of(program, target):
            yield f"{build} {name}", partial(cuda_programs.check, module, program, name)
    for program, compiled in triton_programs.PROGRAMS.items():
        yield program, partial(check_printing, compiled["ptx"])
        yield program, partial(triton_programs.check, device, program)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.corpus", description=__doc__)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--programs", nargs="*", default=EXPECTED)
    parser.add_argument("--targets", nargs="+", default=["sm_75", "sm_80", "sm_90a"])
    parser.add_argument("--modes", nargs="+", default=cuda_programs.MODES)
    options = parser.parse_args()
    passed = failed = 0
    for name, trial in trials(kaio.Device(options.device), options):
        try:
            trial()
            passed += 1
        except (kaio.KaioError, AssertionError) as error:
            print(f"{name}: {type(error).__name__}: {error}", flush=True)
            failed += 1
    print(f"{passed} passed, {failed} failed")
    return bool(failed)


sys.exit(main())
