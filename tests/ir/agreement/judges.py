"""Asks kaio and ptxas what they make of cases. A verdict is None, or the reason for refusing."""

import re
import subprocess

from kaio import PtxLoadError, ValidationError
from kaio.parse import parse_ptx
from tests import ptxas

_SPACES = ("global", "shared", "const")
_ERROR = re.compile(r"line (\d+); (error|fatal) *: (.*)")
_FIRST_LINE = 5
#: In seconds. ptxas loops for ever on some nonsense.
_PATIENCE = 10


def module_text(cases):
    """Return a kernel that has each case on a line of its own, from `_FIRST_LINE`."""
    body = "\n".join(case.text for case in cases)
    major, minor = cases[0].version
    registers = sorted(set(re.findall(r"%(pred|[busf]\d\w*?)_\d", body)))
    variables = (f".{space} .align 16 .b8 in_{space}[64];" for space in _SPACES if space in body)
    return (
        f".version {major}.{minor}\n.target {cases[0].target}\n.address_size 64\n"
        f"{' '.join(variables)} .entry k(.param .align 16 .b8 in_param[64]) {{ "
        + (".local .align 16 .b8 in_local[64]; " if "in_local" in body else "")
        + "".join(f".reg .{name} %{name}_<300>; " for name in registers)
        + f"\n{body}\nend: ret; }}\n"
    )


def kaio_verdict(case):
    try:
        parse_ptx(module_text([case])).validate()
    except PtxLoadError as error:
        return str(error).splitlines()[0].split(": ", 1)[1]
    except ValidationError as error:
        return error.problems[0].split(": ", 1)[1]
    return None


def ptxas_verdicts(cases):
    """Return the verdict on each case. They have one target and one version."""
    cases, verdicts = list(cases), {}
    batches = [cases[at : at + 500] for at in range(0, len(cases), 500)]
    while batches:
        batch = batches.pop()
        try:
            succeeded, log = ptxas.run(module_text(batch), "-O0", timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            succeeded, log = False, "it never finishes"
        if succeeded:
            verdicts |= dict.fromkeys(batch)
            continue
        refused, stopped_at = {}, len(batch)
        for line, severity, message in _ERROR.findall(log):
            if 0 <= (at := int(line) - _FIRST_LINE) < len(batch):
                refused.setdefault(batch[at], message)
                stopped_at = at if severity == "fatal" else stopped_at
        verdicts |= refused
        # What is left is assembled again, since later passes run only if the first finds nothing.
        if refused:
            parts = batch[:stopped_at], batch[stopped_at:]
        elif len(batch) > 1:
            parts = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        else:
            parts, verdicts[batch[0]] = (), log.strip().partition("\n")[0] or "it crashed"
        batches += filter(None, ([case for case in part if case not in refused] for part in parts))
    return verdicts
