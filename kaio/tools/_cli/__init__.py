"""The `kaio` command. To keep `--help` quick, it imports the commands after parsing."""

import io
import os
import sys
from collections.abc import Sequence

from kaio._errors import KaioError
from kaio.tools._cli._arguments import make_parser
from kaio.tools._cli._terminal import paint

#: The exit statuses that a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _BROKEN_PIPE
    except KaioError as error:
        return _fail(str(error))
    except OSError as error:
        if error.filename is not None:
            return _fail(f"{error.filename}: {error.strerror}")
        _discard_output()
        return _fail(error.strerror or str(error))


def _run(arguments: Sequence[str] | None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    from kaio.tools._cli._commands import COMMANDS

    return COMMANDS[options.command](options)


def _fail(message: str) -> int:
    print(f"{paint('kaio: error:', 'red', sys.stderr)} {message}", file=sys.stderr)
    return 1


def _discard_output() -> None:
    """Send stdout to the null device. Otherwise Python's flush at exit prints the error again."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
