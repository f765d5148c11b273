"""What kaio refuses on purpose although ptxas takes it, as docs/internals/validator.md lists."""

import re
from typing import NamedTuple


class Rule(NamedTuple):
    description: str
    #: An instruction that only ptxas takes.
    example: str
    #: The cases that it covers, as patterns for "the instruction // kaio's reason // the change".
    patterns: list[str]


_UNKNOWN = r".*not a known form"
_ELEMENT = Rule(
    "An element of a vector that would be refused as a scalar",
    "ld.v2.f32 {%u32_0,%u32_1}, [%b64_0]",
    [
        r"mixes registers of different sizes|can't be split into",
        r"\{[^}]*%\w+\.b0[^}]*\}",
        r"\{[^}]*%tid[^}]*\}.*must (be a register, not %tid|have a register)",
        r"^mma.*needs a vector of literals",
        r"^mov\.v4\.\w16 .*, %tid;",
        r"\{0f\w+(,0f\w+)*\}.*must have a register in it",
    ],
)
RULES = [
    Rule(
        "A modifier that is given twice",
        "add.sat.sat.f32 %f32_0, %f32_1, %f32_2",
        [r"^\S*\.([\w:]+)(?=\.)\S*\.\1[. ]" + _UNKNOWN],
    ),
    Rule(
        "A modifier or type that the manual does not give the instruction",
        "fma.rz.bf16 %b16_0, %b16_1, %b16_2, %b16_3",
        [
            pattern + _UNKNOWN
            for pattern in (
                r"^fma(?=\S*\.r[zmp]\b)\S*\.bf16",
                r"^madc\S*\.[su]16",
                r"^(getctarank|mapa|setmaxnreg)\S*\.s(32|64)",
                r"^cp\.(reduce\.)?async\.bulk\S*\.(cta|gpu|sys)\b",
                r"^st\.async\S*\.shared(::cta)?[. ]",
                r"^red\.async\S*\.s64",
                r"^multimem\.red(?=\S*\.m(in|ax))\S*\.b?f16",
            )
        ]
        + [
            r"^(ld|st)(?=\S*\.v8)\S*\.[bus](8|16)[. ].*not supported",
            _UNKNOWN + r".*// add \.pred$",
            r"^fence.*// add \.(global|shared|mbarrier_init|sync_restrict)",
            r"^(movmatrix|mma|wgmma).*// add \.(bf16|bf16x2|tf32|b1)$",
        ],
    ),
    Rule(
        "A missing modifier, or an operand too few or too many",
        "testp.f32 %pred_0, %f32_1",
        [
            r"^(testp\.f\d+|vote(\.sync)?\.pred) ",
            r"^atom.*takes 3 operands, not 4",
            r"^(st|red)\.async.*takes 3 operands, not 2",
        ],
    ),
    Rule(
        "An `f16x2` register as an integer or a predicate",
        "neg.s32 %s32_0, %f16x2_1",
        [r"not %f16x2_\d+ \(f16x2\)"],
    ),
    Rule(
        "A `bf16` value that is not in a `b16` or `b32` register",
        "abs.bf16 %b16_0, {%b16_1}",
        [r"must be bf16(x2)?, not", r"bf16.*must be a register, not a vector"],
    ),
    Rule(
        "A `b128` register for a narrower value, or a `b128` value that is not in registers",
        "mov.b128 %b128_0, 1",
        [r"not %b128_\d+", r"b128 must (be a register, not (an int|in_)|have a register)"],
    ),
    _ELEMENT,
    Rule(
        "A scalar for a vector, or a vector for a scalar other than `{a}` in `ld`, `st` and `mov`",
        "mov.v2.u32 {%u32_0,%u32_1}, %u32_2",
        [
            r"^(mov\.v|st\.async).*must be a vector of \d, not [^a]",
            r"^(mov\.v|st\.async).*must be a vector of \d, not an integer",
            r"^(st\.async|multimem|mbarrier\.arrive|cp\.async\.bulk).*, not a vector",
            r"^mma\S*\.e\dm\d.*operand 3 .* vector of 1, not a vector of 2",
        ],
    ),
    Rule(
        "An operand of the wrong kind, where ptxas does not look at it",
        "movmatrix.sync.aligned.m8n8.trans.b16 %b32_0, %pred_1",
        [
            r"^movmatrix.*(operand 2|not %pred)",
            r"^fence\.proxy\.tensormap\S* \[(16|end|in_param)\]",
            r"^cp\S*\.bulk.*must be an address",
            r"^cp\S*\.im2col\S*multicast.*operand 5 .* must be u16, not %\w64",
            r"^red\S* _,",
            r"^(mapa|getctarank)\.u\d+ \S+ in_",
        ],
    ),
    Rule(
        "`_` as a source, or `d|_` where there is no second result",
        "neg.s32 %s32_0|_, %s32_1",
        [r"\|_.*//.*pair", r"^mov.*operand 2 .*, not _"],
    ),
    Rule(
        "A sum that is no address",
        "add.u32 %u32_0, %u32_1+4, 1",
        [r"[ ,{](%\w+|in_shared)\+4[,;}]"],
    ),
    Rule(
        "A function's name other than in `mov` and `call`",
        "add.u64 %u64_0, k, 1",
        [r"[ \[]k[,;\]]"],
    ),
    Rule(
        "An address in a register that is too narrow for it",
        "ld.shared.u32 %u32_0, [%u16_1]",
        [r"needs an integer address of|too narrow for the address"],
    ),
    Rule(
        "An array's element other than in `ld`, `st` and `mov`, or with a register as its index",
        "ld.global.u8 %u32_0, in_global[%u32_1]",
        [r"\w\[.*\].*//.*(expected ',' or ';'|as an array's index)"],
    ),
    Rule(
        "`.unified` other than on a load of global memory",
        "atom.add.u32 %u32_0, [%b64_0].unified, 1",
        [r"can't be \.unified"],
    ),
    Rule(
        "A literal outside the range that the manual gives",
        "bar.sync 0x100000000",
        [r"must be (a multiple|from)"],
    ),
    Rule(
        "A store to `.param` in a kernel, or a use of `.param::func`, that is not for a call",
        "ld.param::func.u32 %u32_0, [in_param]",
        [r"must name a \.param variable|which is a kernel's parameter"],
    ),
    Rule(
        "What ptxas 12.9 takes before sm_90, and ptxas 13 does not",
        "fence.acquire.gpu  // sm_80",
        [r"^(fence\.(acquire|release)\.(cta|gpu|sys|cluster) |cvt\.\S*ftz\.f32\.bf16).* requires"],
    ),
    Rule(
        "`mad.f32` with no rounding, as for sm_1x and before PTX 3.2",
        "mad.f32 %f32_0, %f32_1, %f32_2, %f32_3  // sm_13",
        [r"^mad\.f32 .*not a known form"],
    ),
    Rule(
        "`f64` before sm_13, where ptxas computes it as `f32`",
        "add.f64 %f64_0, %f64_1, %f64_2  // sm_12",
        [r"requires sm_13\+"],
    ),
]
_PATTERNS = [(rule, re.compile("|".join(rule.patterns))) for rule in RULES]


def excuse(case, reason):
    """Return the rule by which kaio refuses a case, if there is one."""
    at = re.match(r"operand (\d) of \S+ must be \w+, not (%|an \w+ literal)", reason)
    if at and "{" in case.operands[int(at[1]) - 1]:
        return _ELEMENT
    text = f"{case.text} // {reason} // {case.change}"
    return next((rule for rule, pattern in _PATTERNS if pattern.search(text)), None)
