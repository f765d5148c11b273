"""The commands' options and their help."""

import argparse
import re

import kaio


def _target(text: str) -> str:
    try:
        return kaio.ir.Target(text)
    except kaio.ValidationError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip().isidentifier() or not value.strip():
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, as in tile=32, not {text!r}")
    return name.strip(), value.strip()


def _block(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,9}(\s*[,x]\s*\d{1,9}){0,2}", text):
        raise argparse.ArgumentTypeError(f"write a block as 256 or 16,16, not {text!r}")
    return tuple(map(int, re.split("[,x]", text)))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kaio",
        description="Inspect and check GPU kernels. No command needs a GPU.",
        epilog="`kaio COMMAND --help` gives a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"kaio {kaio.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary}.")

    def on_kernel(name: str, summary: str) -> argparse.ArgumentParser:
        added = command(name, summary)
        added.add_argument(
            "code",
            metavar="FILE[:KERNEL]",
            help="a .py file, which is imported, or a file of PTX; - reads PTX from standard "
            "input. KERNEL may be left out if there is only one.",
        )
        added.add_argument(
            "--target", type=_target, help="such as sm_90; by default sm_80, or the PTX's own"
        )
        added.add_argument(
            "--set",
            type=_setting,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="give a Const its value, or an open parameter its type, as a Python expression "
            "that may use the file's names and kaio's: --set tile=32 --set 'x=Array2D[f16]'",
        )
        added.add_argument(
            "--small",
            action="store_true",
            help="take the variant for sizes and integers up to 2**30",
        )
        return added

    doctor = command("doctor", "Show the driver, the devices and the tools, and run a small kernel")
    doctor.add_argument(
        "--require-gpu", action="store_true", help="fail if the kernel ran on the simulator"
    )

    ptx = on_kernel("ptx", "Print a kernel's PTX")

    check = command("check", "Validate files of PTX")
    check.add_argument("files", nargs="+", metavar="FILE.ptx", help="- reads standard input")
    check.add_argument("--target", type=_target, help="check for this in place of the file's own")

    stats = on_kernel("stats", "Print a kernel's instruction mix, registers, occupancy and layouts")
    stats.add_argument("--block", type=_block, help="the launch's block, such as 256 or 16,16")
    stats.add_argument(
        "--shared-bytes",
        type=int,
        default=0,
        metavar="N",
        help="the launch's dynamic shared memory",
    )
    stats.add_argument("--device", help="have this GPU's driver compile, as in cuda:0")

    sass = on_kernel("sass", "Print a kernel's machine code")
    for each in (ptx, sass):
        each.add_argument(
            "--annotate", action="store_true", help="put each source line above its instructions"
        )

    report = on_kernel("report", "Write an HTML page with a kernel's source beside its PTX")
    report.add_argument("-o", "--output", metavar="FILE.html", help="by default, KERNEL.html")
    return parser
