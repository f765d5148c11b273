"""Shuffles, votes, matches and reductions in whole warps."""

import numpy as np

from tests.hardware.case import Random
from tests.hardware.operands import operands
from tests.hardware.snippets import case_of

_REDUCTIONS = "add.s32 min.s32 min.u32 max.s32 max.u32 and.b32 or.b32 xor.b32"


def _snippets():
    for mode in ("up", "down", "bfly", "idx"):
        for segments in ("0", "0x1f", "0x101f", "0x1800", "0x181f", "0x1c03", "%c"):
            yield f"shfl.sync.{mode}.b32 %r|%p, %a, %b, {segments}, -1; @%p not.b32 %r, %r;"
    for reduction in _REDUCTIONS.split():
        yield f"redux.sync.{reduction} %r, %a, -1;"
    yield "and.b32 %t0, %a, 7; match.any.sync.b32 %r, %t0, -1;"
    yield "shr.b32 %t0, %i, 6; match.all.sync.b32 %r|%p, %t0, -1; @%p xor.b32 %r, %r, 1;"
    yield "match.all.sync.b32 %r|%p, %a, -1; @%p xor.b32 %r, %r, 1;"
    yield "setp.lt.s32 %p, %a, %b; vote.sync.ballot.b32 %r, !%p, -1;"
    for mode in ("all", "any", "uni"):
        yield f"setp.lt.u32 %p, %i, 48; vote.sync.{mode}.pred %p, %p, -1; selp.b32 %r, 1, 0, %p;"


def cases(wide):
    random, count = Random("shuffles"), 1024 if wide else 128
    sources = np.stack([operands(random, "u32", count, 2) for _ in "abcd"]).astype(np.uint32)
    yield case_of("shuffles", list(_snippets()), sources)
