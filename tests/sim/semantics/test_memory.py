import numpy as np
import pytest

from kaio import ArgumentError, KernelError, OutOfBoundsError, OutOfMemoryError, PtxLoadError
from kaio.sim import Memory, Program
from tests.hardware.blocks import zeros
from tests.sim.harness import module_of, run

ONE = (1, 1, 1)


def test_allocations_are_aligned_distinct_and_full_of_nans():
    memory = Memory()
    addresses = [memory.allocate(size) for size in (0, 0, 24)]
    assert len(set(addresses)) == 3
    assert all(address and address % 256 == 0 for address in addresses)
    for dtype in (np.float16, np.float32, np.float64):
        assert np.isnan(memory.bytes_at(addresses[2], 24).view(dtype)).all()


def test_capacity_is_counted_and_given_back():
    memory = Memory(1000)
    address = memory.allocate(600)
    with pytest.raises(OutOfMemoryError, match="400 of 1000 are free") as caught:
        memory.allocate(401)
    assert caught.value.requested == 401
    memory.free(address)
    assert memory.allocate(1000) != address
    with pytest.raises(ValueError, match="not the address of a live allocation"):
        memory.free(address)
    with pytest.raises(OutOfBoundsError, match="in no live allocation"):
        memory.bytes_at(address, 1)


def test_what_the_host_cannot_allocate_is_out_of_memory():
    with pytest.raises(OutOfMemoryError, match="the host is out of memory"):
        Memory(1 << 62).allocate(1 << 61)


def test_addresses_past_four_gigabytes():
    memory, far = Memory(), 2**32 + 4096
    try:
        address = memory.allocate(far + 16)
    except OutOfMemoryError:
        pytest.skip("the host can't reserve 4 GiB")
    body = f"add.u64 %d0, %e0, {far}; st.global.u32 [%d0], %i;"
    Program(module_of(body, 1), memory).launch(
        "k", ONE, (3, 1, 1), 0, address.to_bytes(8, "little")
    )
    assert memory.bytes_at(address + far, 16).view(np.int32).tolist() == [0, 1, 2, -1]
    assert memory.bytes_at(address + 4096, 4).view(np.int32)[0] == -1


@pytest.mark.parametrize(
    ("code", "what", "thread"),
    [
        ("ld.global.u32 %r0, [%e0+4];", "offset 32 of a global allocation of 32 bytes", (1, 3)),
        ("st.global.u32 [%e0+-4], 0;", "offset -4 of a global allocation of 32 bytes", (0, 0)),
        ("red.global.add.u32 [%e0+12], 1;", "offset 32 of a global", (1, 1)),
        ("mov.u64 %d0, 0; ld.u8 %r0, [%d0];", "address 0x0 (in no live allocation)", (0, 0)),
        ("ld.param.u32 %r0, [arg0+8];", "offset 8 of the 8 bytes of param memory", (0, 0)),
        (".local .b32 a[2]; st.local.u32 [a+8], 0;", "offset 8 of the 8 bytes of local", (0, 0)),
        (
            ".shared .b32 a[3]; mov.u32 %r1,a; mad.lo.u32 %r1,%t,4,%r1; st.shared.u32 [%r1], 0;",
            "offset 12 of the 12 bytes of shared memory",
            (0, 3),
        ),
        (
            "setp.eq.u32 %p0, %i, 6; @%p0 ld.global.v2.u32 {%r0, %r1}, [%e0+8];",
            "8 bytes at offset 32",
            (1, 2),
        ),
    ],
)
def test_out_of_bounds_names_the_line_the_place_and_the_thread(code, what, thread):
    with pytest.raises(OutOfBoundsError) as caught:
        run(f"mov.u32 %r0, 0;\n{code}", zeros(8), grid=2, block=4)
    message = str(caught.value)
    assert message.startswith("k.ptx:2: ")
    assert what in message
    assert "block ({}, 0, 0), thread ({}, 0, 0)".format(*thread) in message


def test_a_vector_must_be_aligned_to_its_whole_size():
    with pytest.raises(KernelError, match=r"offset 4 .* misaligned.* thread \(1, 0, 0\)") as caught:
        run("ld.global.v2.u32 {%r0, %r1}, [%e0];", zeros(8), block=2)
    assert type(caught.value) is KernelError


def test_narrow_loads_extend_and_narrow_stores_truncate():
    body = """
        ld.global.s8 %r0, [%a0]; ld.global.u8 %r1, [%a0]; ld.global.s16 %r2, [%a0];
        cvt.s32.s8 %r3, %r1; st.global.v4.b32 [%a1], {%r0, %r1, %r2, %r3};
        st.global.u8 [%a0+3], %r2;
    """
    data, out = run(body, np.array([0x80, 0xFE, 1, 2], np.uint8), np.zeros(4, np.int32))
    assert out.tolist() == [-128, 128, -384, -128]
    assert data.tolist() == [0x80, 0xFE, 1, 0x80]


def test_one_generic_instruction_reaches_every_state_space():
    body = """
        .shared .b32 s; .local .b32 l;
        cvta.shared.u64 %d0, s; cvta.local.u64 %d1, l; mov.u64 %d2, %e0;
        setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 1; setp.eq.u32 %p2, %t, 3;
        @%p0 mov.u64 %d2, %d0; @%p1 mov.u64 %d2, %d1;
        add.u32 %r0, %i, 10; st.u32 [%d2], %r0; bar.sync 0;
        @%p2 cvta.const.u64 %d2, table+4;
        ld.u32 %r1, [%d2]; st.global.u32 [%e1], %r1;
        cvta.to.shared.u64 %d3, %d0; ld.shared.u32 %r2, [%d3]; st.global.u32 [%e2], %r2;
    """
    table = ".const .b32 table[2] = {5, 6};"
    direct, out, shared = run(body, zeros(8), zeros(8), zeros(8), outside=table, grid=2, block=4)
    assert direct.tolist() == [0, 0, 12, 13, 0, 0, 16, 17]
    assert out.tolist() == [10, 11, 12, 6, 14, 15, 16, 6]
    assert shared.tolist() == [10] * 4 + [14] * 4


def test_const_memory_is_read_only():
    with pytest.raises(KernelError, match="can't write to const memory"):
        run("cvta.const.u64 %d0, c; st.u32 [%d0], 1;", outside=".const .b32 c = 5;")


def test_dynamic_shared_memory_follows_the_static():
    body = """
        .shared .b8 fixed[5]; st.shared.u8 [fixed+4], 9;
        st.shared.v2.u32 [extra], {1, 2}; st.shared.u32 [extra+8], 3;
        ld.shared.u8 %r0, [fixed+4]; st.global.u32 [%a0], %r0;
    """
    extra = ".extern .shared .align 16 .b8 extra[];"
    assert run(body, zeros(1), outside=extra, shared=12)[0][0] == 9
    with pytest.raises(OutOfBoundsError):
        run(body, zeros(1), outside=extra, shared=11)


def test_module_variables_live_from_load_to_close():
    memory = Memory(100)
    outside = ".global .u32 total[2] = {7}; .const .u32 step = 5;"
    module = module_of("ld.const.u32 %r0, [step]; red.global.add.u32 [total], %r0;", 0, outside)
    program = Program(module, memory)
    program.launch("k", ONE, (2, 1, 1), 0, b"")
    memory.bytes_at(*program.symbol("step")).view(np.uint32)[0] = 100
    program.launch("k", ONE, ONE, 0, b"")
    assert memory.bytes_at(*program.symbol("total")).view(np.uint32).tolist() == [117, 0]
    with pytest.raises(KeyError):
        program.symbol("k")
    program.close()
    program.close()
    memory.allocate(100)
    with pytest.raises(PtxLoadError, match="closed"):
        program.launch("k", ONE, ONE, 0, b"")


def test_a_launch_needs_a_known_kernel_and_all_its_parameters():
    program = Program(module_of("ret;", 1), Memory())
    with pytest.raises(PtxLoadError, match="its kernels are: k"):
        program.launch("other", ONE, ONE, 0, bytes(8))
    with pytest.raises(ArgumentError, match="8 bytes of parameters, not 4"):
        program.launch("k", ONE, ONE, 0, bytes(4))


def test_the_shared_memory_reserved_for_cudas_libraries_is_apart_from_the_kernels():
    body = """.shared .u32 own; st.shared.u32 [own], 1; mov.u32 %r0, %reserved_smem_offset_1;
        st.shared.u32 [%r0], 20; ld.shared.u32 %r1, [own]; ld.shared.u32 %r2, [%r0];
        add.u32 %r1, %r1, %r2; st.global.u32 [%e0], %r1;"""
    assert run(body, zeros(1))[0].tolist() == [21]
