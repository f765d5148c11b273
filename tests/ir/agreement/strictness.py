"""What kaio refuses on purpose although ptxas takes it."""

import re

#: Each rule's description, and a pattern for "the instruction // kaio's reason".
RULES = {
    "A modifier that is given twice, as in `add.sat.sat.f32`": r"^\S*\.([\w:]+)\b\S*\.\1\b(?!:)"
    r".*not a known form",
    "A stray `.pred` among the modifiers, as in `neg.f16x2.pred`": r"\.pred\b.*not a known form",
    "A sum that is neither an address nor the source of `mov`, as in `add.u32 d, a+4, b`": (
        r"[ ,{]\S+\+4[,;}]"
    ),
    "`d|_` where the instruction has no second result": r"\|_.*//.*pair",
    "A special register or a byte selector inside a vector, as in `{%laneid, a.b0}`": (
        r"\{\S*(%tid|%laneid|%clock|%is_|_0\.[bh]\d)\S*\}"
    ),
    "A vector in place of a `bf16` or `bf16x2` value": r"must be bf16(x2)?, not a vector"
    r"|bf16.*must be a register, not a vector",
    "An address in a register too narrow for its state space": r"needs an integer address of",
}


def excuse(case, reason):
    text = f"{case.text} // {reason}"
    return next((rule for rule, pattern in RULES.items() if re.search(pattern, text)), None)
