"""The cases, with the configurations that both sides are tuned over."""

from typing import NamedTuple

import torch

from benchmarks.fragment_pairs import problems

Config = dict[str, int]


class Case(NamedTuple):
    #: The name of its function in `problems`, and of the files of its kernels.
    name: str
    #: The first is the one whose time to a first result is measured.
    configs: list[Config]
    peer: str = "Triton"

    def module(self, side: str) -> str:
        """Return the name of the module with the kernels of "kaio", or of the peer."""
        folder = "with_triton" if side == "Triton" else "with_kaio"
        return f"{__package__}.{folder}.{self.name}{'_by_scalars' * (side == 'scalars')}"

    def problem(self, device: str, small: bool) -> problems.Problem:
        torch.manual_seed(0)
        return getattr(problems, self.name)(device, small)


def configs(names: str, *rows: tuple[int, ...]) -> list[Config]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def describe(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


PRODUCTS = configs(
    "rows columns depth threads stages",
    (128, 128, 64, 256, 4),
    (128, 128, 64, 256, 3),
    (128, 128, 64, 128, 3),
    (128, 256, 64, 256, 3),
    (128, 256, 64, 256, 4),
    (256, 128, 64, 256, 4),
)
ATTENTION = configs(
    "rows columns threads stages",
    (128, 64, 256, 3),
    (128, 64, 256, 2),
    (128, 128, 256, 2),
    (128, 128, 256, 3),
    (64, 64, 128, 2),
    (64, 64, 128, 3),
)
#: The blocks are whole multiples of an H100's 132 multiprocessors.
SHARED_ROWS = configs(
    "blocks threads stages",
    (264, 256, 1),
    (264, 512, 1),
    (528, 256, 1),
    (264, 256, 3),
    (264, 512, 3),
    (132, 512, 4),
)
CHUNKS = configs("chunk threads", (4096, 256), (2048, 128), (4096, 128), (8192, 256), (8192, 512))
#: Triton spends stages on the page table too, so it needs five to hold two pages.
PAGES = configs("threads stages", (128, 3), (128, 2), (128, 5), (64, 2), (64, 3), (256, 3))

CASES = [
    Case("softmax", configs("threads", (256,), (64,), (128,), (512,))),
    Case("layer_norm_backward", SHARED_ROWS),
    Case("cross_entropy", CHUNKS),
    Case("matmul", PRODUCTS),
    Case("prologue", PRODUCTS),
    Case("attention", ATTENTION),
    Case("window", ATTENTION),
    Case("paged_decoding", PAGES),
    Case("n_body", configs("threads", (256,), (32,), (64,), (128,)), peer="scalars"),
]
