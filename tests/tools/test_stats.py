import pickle
import re

import attrs
import pytest

import kaio
from kaio import Array, Const, f32, ir
from kaio.ir import isa
from kaio.ir._occupancy import occupancy
from kaio.ir._targets import ARCHITECTURES
from kaio.tools import _assembly, _mix, _programs
from tests import ptxas

needs_ptxas = pytest.mark.skipif(not _programs.find("ptxas"), reason="needs ptxas")
needs_nvdisasm = pytest.mark.skipif(not _programs.find("nvdisasm"), reason="needs nvdisasm")
HEADER = ".version 8.0\n.target sm_90a\n.address_size 64\n"
TWO_KERNELS = f"""{HEADER}
.func (.reg .f32 y) twice(.reg .f32 x) {{ add.f32 y, x, x; ret; }}
.visible .entry _Z5firstPf(.param .u64 p) {{
    .reg .b64 a; .reg .f32 v; .local .f32 spare[5];
    ld.param.u64 a, [p]; ld.f32 v, [a]; call (v), twice, (v); st.global.f32 [a], v; ret;
}}
.visible .entry second() {{ setmaxnreg.inc.sync.aligned.u32 232; ret; }}
"""


@kaio.kernel(block=128)
def reverse(x: Array[f32]):
    tile = kaio.shared(f32, 128)
    t = kaio.thread_idx.x
    tile[t] = x[t] * 3.0
    kaio.barrier()
    x[t] = tile[127 - t]


@kaio.kernel
def hold(x: Array[f32], n: Const[int], shared: Const[int] = 0):
    """Keeps n values in registers at once."""
    t = kaio.thread_idx.x
    values = [x[t + 32 * i] for i in range(n)]
    for k in range(len(x)):
        values = [value * value + x[k] for value in values]
    if shared:
        tile = kaio.shared(f32, shared)
        tile[t] = values[0]
        kaio.barrier()
        values[0] = tile[t ^ 1]
    for i in range(n):
        x[t + 32 * i] = values[i]


def capped(registers):
    module = hold.specialize(n=60).ir("sm_90")
    return attrs.evolve(module, kernels=[attrs.evolve(*module.kernels, max_registers=registers)])


@pytest.fixture
def no_programs(monkeypatch):
    monkeypatch.setattr(_programs, "_folders", list)


def test_the_mix():
    stats = kaio.stats(reverse)
    assert (stats.name, stats.target, stats.shared_bytes) == ("reverse", "sm_80", 512)
    once = "float", "barriers", "global loads", "global stores", "shared loads", "shared stores"
    assert [stats.mix[kind] for kind in once] == [1] * 6
    assert stats.mix["tensor"] == stats.local_bytes == 0
    printed = re.findall(r"^\s+[^.\s].*;$", reverse.ptx(), re.MULTILINE)
    assert stats.instructions == len(printed) == sum(stats.mix.values())
    assert stats.instructions == sum(stats.opcodes.values())
    assert (stats.opcodes["st"], stats.count("st.shared"), stats.count("st.f32.global")) == (
        2,
        1,
        1,
    )
    assert stats.count("st.v4") == stats.count("s") == 0


@pytest.mark.parametrize(
    ("mnemonic", "kind"),
    [
        ("fma.rn.bf16x2", "float"),
        ("and.pred", "integer"),
        ("setp.lt.f32", "comparisons"),
        ("cvt.rn.f32.s32", "conversions"),
        ("ld.shared::cta.v4.f32", "shared loads"),
        ("ld.const.u32", "constant loads"),
        ("st.u32", "generic stores"),
        ("st.param.u32", "parameters"),
        ("red.global.add.f32", "atomics"),
        ("cp.async.cg.shared.global", "async copies"),
        ("cp.async.wait_all", "fences"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "tensor"),
        ("wgmma.commit_group.sync.aligned", "fences"),
        ("nanosleep.u32", "other"),
        ("prefetch.global.L2", "other"),
    ],
)
def test_kinds(mnemonic, kind):
    assert _mix.kind_of(isa.form(mnemonic)) == kind in _mix.KINDS


def test_every_form_of_code_gives_the_same():
    forms = reverse, reverse.specialize(), reverse.ir(), reverse.ptx(), reverse.ptx("sm_75")
    first, *others = (kaio.stats(code, "sm_86") for code in forms)
    assert first.target == "sm_86" and others == [first] * 4
    assert kaio.stats(reverse.ptx("sm_75")).target == "sm_75"
    assert kaio.stats(reverse.ptx("sm_75"), device="sim:sm_86") == first
    assert kaio.stats(reverse, device="sim:sm_86") == first


def test_it_is_a_value():
    stats = kaio.stats(reverse)
    assert {stats} == {pickle.loads(pickle.dumps(stats))}
    with pytest.raises(AttributeError):
        stats.registers = 1
    with pytest.raises(TypeError):
        stats.mix["float"] = 0
    assert re.search(r"^shared memory +512 bytes", str(stats), re.MULTILINE)
    assert dict(stats.rows())["kernel"] == "reverse"


def test_a_kernel_counts_with_the_functions_that_it_calls():
    stats = kaio.stats(TWO_KERNELS, name="first")
    assert stats.opcodes == {"ld": 2, "ret": 2, "call": 1, "st": 1, "add": 1}
    assert (stats.mix["generic loads"], stats.mix["control"], stats.local_bytes) == (1, 3, 20)
    assert kaio.stats(TWO_KERNELS, name="second").instructions == 2


def test_dynamic_shared_memory_counts():
    assert kaio.stats(hold.specialize(n=1, shared=20_000), shared_bytes=64).shared_bytes == 80_064


@pytest.mark.parametrize(
    ("code", "options", "error", "message"),
    [
        (TWO_KERNELS, {}, kaio.PtxLoadError, "name one of: first, second"),
        (TWO_KERNELS, {"name": "third"}, kaio.PtxLoadError, "it has: first, second"),
        (TWO_KERNELS, {"target": "sm_80"}, kaio.ValidationError, "setmaxnreg"),
        (HEADER, {}, kaio.PtxLoadError, "no kernel"),
        ("saxpy.ptx", {}, kaio.ArgumentError, "looks like a path"),
        (reverse[1, 128], {}, kaio.ArgumentError, "leave out the grid"),
        (print, {}, kaio.ArgumentError, "must be a kernel"),
        (hold, {}, kaio.CompileError, "leave 'n' open"),
        (reverse, {"block": 64}, kaio.InvalidConfigError, "compiled for the block"),
        (reverse, {"shared_bytes": 200_000}, kaio.InvalidConfigError, "sm_80 allows"),
        (reverse, {"target": "sm_80", "device": "sim"}, kaio.ArgumentError, "no figures for sm_80"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(code, options, error, message):
    with pytest.raises(error, match=message):
        kaio.stats(code, **options)


def test_without_a_compiler_the_table_says_what_to_install(no_programs):
    stats = kaio.stats(reverse, "sm_72")
    assert stats.registers is stats.spill_stores is stats.occupancy is stats.notes is None
    assert stats.sass() is None and stats.mix["barriers"] == 1
    assert "kaio-ptx[inspect]" in str(stats)


def test_a_program_that_can_not_run_is_passed_over(monkeypatch, tmp_path):
    (tmp_path / "ptxas").write_bytes(b"\0 for another processor")
    (tmp_path / "ptxas").chmod(0o755)
    monkeypatch.setattr(_programs, "_folders", lambda: [tmp_path])
    assert _programs.find("ptxas") == []


@needs_ptxas
def test_registers_and_spills():
    roomy, tight = kaio.stats(capped(None), block=256), kaio.stats(capped(32), block=256)
    assert roomy.registers > 60 and roomy.occupancy.limited_by == ("registers",)
    assert (roomy.spill_stores, roomy.spill_loads, roomy.stack_bytes, roomy.notes) == (0, 0, 0, ())
    assert tight.registers == 32 and tight.occupancy == (256, 8, 1.0, ("warps",))
    assert min(tight.spill_stores, tight.spill_loads, tight.stack_bytes) >= 4 * (60 - 32)
    assert f"{tight.spill_stores} bytes stored" in str(tight)


@needs_ptxas
def test_notes_are_the_kernels_own():
    (note,) = kaio.stats(TWO_KERNELS, name="second").notes
    assert "setmaxnreg" in note and "C75" in note
    assert kaio.stats(TWO_KERNELS, name="first").notes == ()


def test_a_note_names_the_source_line():
    text = '.entry k()\n{\n.loc 1 7 0\nret;\n}\n.file 1 "caf%C3%A9.py"\n'
    log = "ptxas kernel.ptx, line 4; warning : odd\nptxas info    : (C7519) put in around line 4 by"
    notes = ["café.py:7: warning: odd", "info: (C7519) put around café.py:7 by"]
    assert _assembly._notes(log, text) == notes


@ptxas.required
@pytest.mark.parametrize("target", [each for each in ir.Target.all() if not each.suffix])
def test_each_target_finds_a_ptxas_that_agrees_on_its_limits(target):
    room = ARCHITECTURES[target.sm]
    bounds = [(32, room.blocks), (32, room.blocks + 1), (256, room.warps // 8)]
    for at, (threads, blocks) in enumerate([*bounds, (256, room.warps // 8 + 1)]):
        kernel = ir.Kernel("k", (), [ir.Instr("ret")], max_block=(threads, 1, 1), min_blocks=blocks)
        assert bool(kaio.stats(ir.PtxModule(target, [kernel])).notes) == bool(at % 2)


@pytest.mark.parametrize(
    ("target", "needs", "blocks", "limit"),
    [
        ("sm_80", (256, 32, 0, 1), 8, "warps"),
        ("sm_80", (256, 33, 0, 1), 6, "registers"),
        ("sm_80", (1024, 65, 0, 1), 0, "registers"),
        ("sm_80", (32, 16, 0, 16), 32, "blocks"),
        ("sm_90", (32, 16, 0, 16), 4, "barriers"),
        ("sm_86", (128, 16, 49 * 1024, 1), 2, "shared memory"),
        ("sm_86", (128, 16, 49 * 1024 + 1, 1), 1, "shared memory"),
        ("sm_75", (33, 16, 32 * 1024, 1), 2, "shared memory"),
    ],
)
def test_occupancy(target, needs, blocks, limit):
    found = occupancy(ir.Target(target), *needs)
    assert (found.blocks_per_multiprocessor, found.limited_by) == (blocks, (limit,))


@needs_ptxas
@needs_nvdisasm
def test_sass():
    stats = kaio.stats(reverse)
    plain, annotated = stats.sass(), stats.sass(annotate=True)
    assert plain.startswith("reverse:\n") and plain.endswith("EXIT ;\n")
    assert re.search(r"// test_stats.py:\d+: kaio.barrier\(\)\n.*BAR", annotated)
    assert re.sub(r" *//.*\n", "", annotated) == plain
    assert "second" not in kaio.stats(TWO_KERNELS, name="first").sass()


@pytest.mark.gpu
def test_the_driver_stands_in_for_ptxas(device, no_programs):
    target = device.info().target
    for _ in range(2):  # the second would find the driver's cache
        stats = kaio.stats(capped(32), target)
        assert "driver" in stats.compiler and stats.registers == 32
        assert min(stats.spill_stores, stats.spill_loads, stats.stack_bytes) > 100
    if target == "sm_90a":
        assert "setmaxnreg" in kaio.stats(TWO_KERNELS, name="second").notes[0]


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "shared"), [(1, 0), (30, 1031), (60, 0), (150, 0), (4, 13_000)])
def test_occupancy_is_the_drivers(device, n, shared):
    code, target = hold.specialize(n=n, shared=shared), device.info().target
    function = device.load_module(code.ir(target)).function("hold")
    stats = kaio.stats(code, device=device)
    assert (stats.registers, stats.shared_bytes) == (function.registers, function.shared_mem)
    assert stats.occupancy.threads == function.occupancy().threads
    if assembly := _assembly.with_ptxas(code.ir(target), *code.ir(target).kernels):
        assert assembly.static_shared == function._executable.entry.static_shared
    for threads in range(1, function.max_threads + 1, 31):
        for dynamic in range(0, target.max_shared - stats.shared_bytes, 3001):
            ours = occupancy(target, threads, stats.registers, stats.shared_bytes + dynamic, 1)
            theirs = function.occupancy(threads, dynamic)
            assert ours[:3] == (threads, theirs.blocks_per_multiprocessor, theirs.fraction)


@pytest.mark.gpu
@pytest.mark.parametrize("barrier", [0, 2, 15])
def test_barriers_limit_occupancy_as_the_driver_says(device, barrier):
    text = f".version 6.0\n.target sm_70\n.address_size 64\n.entry k() {{ bar.sync {barrier}; }}"
    ours = kaio.stats(text, block=32, device=device).occupancy
    theirs = device.load_ptx(text).function("k").occupancy(32)
    assert ours.blocks_per_multiprocessor == theirs.blocks_per_multiprocessor
