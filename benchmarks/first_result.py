"""From a new function to its first result in a warm process, against Triton. Needs a GPU."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import fresh
from harness import Trial, compare, print_figure, wall_time

import kaio

N = 1024
ROUNDS = 200
CONTROL_ROUNDS = 30


def main() -> None:
    import torch  # only now, so that they see the cache settings
    import triton

    x = torch.ones(N, device="cuda")

    def first_result(template: str, launch: Callable[..., object]) -> float:
        function, constant = fresh.new_saxpy(template)
        y = torch.zeros(N, device="cuda")
        torch.cuda.synchronize()
        seconds = wall_time(lambda: (launch(function, y), torch.cuda.synchronize()))
        assert (y == 2 + constant).all()
        return seconds

    def with_kaio() -> float:
        return first_result(fresh.KAIO, lambda f, y: kaio.kernel(f)[4, 256](2.0, x, y))

    def with_triton() -> float:
        return first_result(fresh.TRITON, lambda f, y: triton.jit(f)[(4,)](2.0, x, y, N))

    def after(action: Callable[[], object], trial: Trial) -> Trial:
        return lambda: (action(), trial())[1]

    name = torch.cuda.get_device_name()
    trials = {"kaio": with_kaio, "Triton": with_triton}
    times = compare(f"Function to first result, taking turns, {name}", trials, ROUNDS, "ms")
    print_figure("time over Triton's", times["kaio"] / times["Triton"])

    # Triton starts ptxas as a child process. The controls show what that costs whoever comes next.
    child = [sys.executable, "-S", "-c", ""]
    trials = {
        "kaio after kaio": after(with_kaio, with_kaio),
        "kaio after a pause": after(lambda: time.sleep(times["Triton"] / 1e3), with_kaio),
        "kaio after any child process": after(lambda: subprocess.run(child, check=True), with_kaio),
        "kaio after Triton": after(with_triton, with_kaio),
        "Triton after Triton": after(with_triton, with_triton),
    }
    times = compare("The same, by what ran just before", trials, CONTROL_ROUNDS, "ms")
    print_figure("each after its own", times["kaio after kaio"] / times["Triton after Triton"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(CUDA_CACHE_DISABLE="1", TRITON_CACHE_DIR=empty)
        main()
