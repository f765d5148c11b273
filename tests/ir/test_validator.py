import attrs
import pytest

import kaio
from kaio.ir import (
    Addr,
    Imm,
    Instr,
    Kernel,
    Label,
    Loc,
    Param,
    Pragma,
    PtxModule,
    Reg,
    Special,
    Symbol,
    Target,
    Variable,
    Vec,
)
from kaio.parse import parse_ptx

R, RD, F, P = Reg("%r1", "b32"), Reg("%rd1", "b64"), Reg("%f1", "f32"), Reg("%p1", "pred")
DEFINE = [
    Instr.of("mov.b32", R, 0),
    Instr.of("mov.b64", RD, 0),
    Instr.of("mov.f32", F, Imm.f32(0)),
    Instr.of("mov.pred", P, 0),
]
MMA = Instr.of(
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
    Vec([F] * 4),
    Vec([R] * 4),
    Vec([R] * 2),
    Vec([F] * 4),
    loc=Loc("model.py", 12, "d = mma(a, b, c)"),
)


def module(*body, target="sm_80", **fields):
    return PtxModule(target, [Kernel("k", body=[*DEFINE, *body], **fields)])


def problems(candidate):
    with pytest.raises(kaio.ValidationError) as caught:
        candidate.validate()
    return caught.value.problems


def test_a_missing_feature_names_the_instruction_the_target_and_the_python_line():
    module(MMA, target="sm_80").validate()
    assert problems(module(MMA, target="sm_70")) == (
        "model.py:12: mma.sync.m16n8k16 requires sm_80+, target is sm_70\n    d = mma(a, b, c)",
    )


def test_every_problem_is_reported_at_once_with_its_own_line():
    found = problems(
        module(
            Instr.of("add.s32", R, R, F, loc=Loc("a.py", 1)),
            Instr.of("bra", Symbol("nowhere"), loc=Loc("a.py", 2)),
            Instr.of("add.s32", R, R, Reg("%r9", "b32"), loc=Loc("a.py", 3, caller=Loc("b.py", 8))),
            MMA,
            target="sm_75",
        )
    )
    assert sorted(problem.partition(": ")[0] for problem in found) == [
        "a.py:1",
        "a.py:2",
        "a.py:3",
        "model.py:12",
    ]
    assert "reads %r9, which is never written\n  called from b.py:8" in found[-1]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (Instr.of("add.s32", R, R), "takes 3 operands, not 2"),
        (Instr.of("add.s32", R, R, RD), "operand 3 of add.s32 must be s32, not %rd1 (b64)"),
        (Instr.of("add.f32", F, F, 1), "must be f32, not an integer literal"),
        (Instr.of("add.s32", 1, R, R), "must be a register"),
        (Instr.of("add.s32", R, R, 2**64), "does not fit in 64 bits"),
        (Instr.of("add.s32", R, R, Special("%tid.x")), "must be s32, not %tid.x"),
        (Instr.of("mov.u32", R, Special("%nothing")), "not a special register"),
        (Instr.of("mov.u32", R, Special("%clusterid.x")), "%clusterid.x requires sm_90+"),
        (Instr.of("mov.u32", R, Symbol("absent")), "absent, which is not declared"),
        (Instr.of("mov.b32", Reg("%r1", "f32"), 0), "%r1 is used as both b32 and f32"),
        (Instr.of("mov.b32", Reg("no good", "b32"), 0), "can't be the name of a register"),
        (Instr.of("ret", guard=R), "must be a pred register"),
        (Instr.of("ld.global.f32", F, RD), "must be an address"),
        (Instr.of("ld.global.f32", F, Addr(R)), "integer address of 64 bits"),
        (Instr.of("ld.global.f32", F, Addr(RD, 2**63)), "does not fit in 64 bits"),
        (Instr.of("ld.global.v2.f32", Vec([F]), Addr(RD)), "must be a vector of 2"),
        (Instr.of("ld.global.f32", P, Addr(RD)), "must be f32"),
        (Instr.of("lop3.b32", R, R, R, R, R), "must be an integer literal"),
        (Instr.of("bar.sync", 16), "must be from 0 to 15, not 16"),
        (Instr.of("bar.sync", 1, 48), "multiple of 32"),
        (Instr.of("fence.sc.cluster"), "fence.cluster requires sm_90+, target is sm_80"),
        (Pragma('x"; trap; //'), "not plain ASCII text"),
        ("ret;", "is not an instruction"),
    ],
)
def test_malformed_statements(statement, expected):
    assert expected in "\n".join(problems(module(statement)))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"variables": [Variable("s", "shared", "b8", 49153)]}, "takes 49153 bytes"),
        ({"variables": [Variable("s", "local", "b32", 2**17 + 1)]}, "local memory takes"),
        ({"variables": [Variable("s", "shared", "b8", 4, align=3)]}, "not a power of two"),
        ({"variables": [Variable("s", "shared", "b8", 1, initial=b"a")]}, "can't be initialised"),
        ({"params": [Param("p", "b8", 32765)]}, "parameters take 32765 bytes"),
        ({"params": [Param("p", "u32"), Param("p", "u32")]}, "p is defined twice"),
        ({"params": [Param("größe", "u32")]}, "not a legal PTX name"),
        ({"required_block": (64, 32, 1)}, "outside the limits"),
        ({"max_block": (1, 1, 128)}, "outside the limits"),
        ({"max_registers": 256}, "register cap"),
    ],
)
def test_declarations_and_resource_limits(fields, expected):
    assert expected in "\n".join(problems(module(**fields)))


def test_the_limits_themselves_are_allowed():
    variables = [Variable("s", "shared", "b8", 49152)]
    module(variables=variables, required_block=(32, 32, 1), max_registers=255).validate()


def test_constant_memory_is_limited():
    large = attrs.evolve(module(), variables=[Variable("c", "const", "b8", 65537)])
    assert "constant memory takes 65537 bytes" in problems(large)[0]


def test_labels_are_defined_once_and_symbols_keep_their_space():
    assert "L is defined twice" in problems(module(Label("L"), Label("L")))[0]
    load = Instr.of("ld.global.b32", R, Addr(Symbol("s")))
    found = problems(module(load, variables=[Variable("s", "shared", "b32")]))
    assert "which is in shared memory" in found[0]


def test_parsed_text_is_held_to_its_own_version():
    text = ".version 6.0\n.target sm_70\n.address_size 64\n.entry k() {\nnanosleep.u32 1;\n}"
    assert problems(parse_ptx(text)) == (
        "<ptx>:5: nanosleep.u32 requires .version 6.2, and this is 6.0",
    )


@pytest.mark.parametrize(
    "mnemonic", ["frobnicate.s32", "add.s33", "add.rn.s32", "cvt.f32.f64", "cvt.f32.s32.rzi"]
)
def test_unknown_instructions_are_errors(mnemonic):
    with pytest.raises(kaio.ValidationError, match=mnemonic):
        Instr(mnemonic)


def test_nodes_are_immutable_and_equal_wherever_they_came_from():
    assert attrs.evolve(MMA, loc=None) == MMA
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        module().target = "sm_90"


@pytest.mark.parametrize(
    ("target", "other", "expected"),
    [
        ("sm_120", "sm_90", True),
        ("sm_80", "sm_90", False),
        ("sm_90a", "sm_90", True),
        ("sm_90", "sm_90a", False),
        ("sm_100a", "sm_90a", False),
        ("sm_103a", "sm_100a", False),
        ("sm_103a", "sm_100f", True),
        ("sm_103f", "sm_100f", True),
        ("sm_100f", "sm_103f", False),
        ("sm_103", "sm_100f", False),
        ("sm_101f", "sm_100f", False),
        ("sm_110a", "sm_101a", True),
        ("sm_120f", "sm_100f", False),
        ("sm_121f", "sm_120f", True),
    ],
)
def test_suffix_rules(target, other, expected):
    assert Target(target).includes(Target(other)) is expected


@pytest.mark.parametrize("name", ["sm_90f", "sm_80a", "sm_60", "compute_80", 80, None])
def test_unknown_targets(name):
    with pytest.raises(kaio.ValidationError, match="unknown target"):
        Target(name)


def test_a_device_gets_its_richest_target():
    found = [Target.for_device(*pair) for pair in [(7, 0), (8, 9), (9, 0), (12, 1), (13, 0)]]
    assert found == ["sm_70", "sm_89", "sm_90a", "sm_121a", "sm_121"]
    with pytest.raises(kaio.ValidationError, match="sm_70 or later"):
        Target.for_device(6, 1)
