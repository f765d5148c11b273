"""Each format that code comes in, as files and as bytes, whole and damaged."""

import codecs
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, PtxLoadError, f32, i32
from kaio.runtime._formats import _machine_code
from tests import ptxas
from tests.runtime.test_module import SCALE

SOURCE = """\
// Größe über 2
__constant__ float factor[2] = {2, 3};
__device__ int launches;
extern "C" __global__ void scale(float* x, int n) {
    if (threadIdx.x < n) x[threadIdx.x] *= factor[threadIdx.x % 2];
    if (threadIdx.x == 0) launches += 1;
}
"""
BUILDS = {
    "ptx": ["-ptx", "-lineinfo"],
    "cubin": ["-cubin"],
    "fatbin": ["-fatbin", "-no-compress"],
    "compressed": ["-fatbin", "-Xfatbin=-compress-all"],
    "quick": ["-fatbin", "-Xfatbin=-compress-all", "--compress-mode=speed"],
}
MACHINE_CODE = [name for name in BUILDS if name != "ptx"]
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "latin-1": lambda text: text.encode("latin-1"),
    "nul": lambda text: text.encode() + b"\0",
    "no-last-newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """What nvcc makes of SOURCE, in files whose names don't tell."""
    wheel = ptxas.find(13) and shutil.which("nvcc", path=Path(ptxas.find(13)).parent)
    nvcc, folder = wheel or shutil.which("nvcc"), tmp_path_factory.mktemp("built")
    if not (nvcc and shutil.which("g++")):
        pytest.skip("needs nvcc and a host compiler")
    (folder / "scale.cu").write_text(SOURCE, encoding="utf-8")
    major, minor = kaio.Device().info().compute_capability
    for name, flags in BUILDS.items():
        command = [nvcc, f"-arch=sm_{major}{minor}", *flags, "scale.cu", "-o", name]
        subprocess.run(command, cwd=folder, check=True)
    return folder


def check_scales(module):
    x = module.device.alloc_from([1, 1, 1, 1], f32)
    factor, launches = module.get_global("factor", f32), module.get_global("launches", i32, ())
    module.function("scale")[1, 4](x, np.int32(3))
    assert x.to_host().tolist() == [2, 3, 2, 1]
    factor.copy_from([10, -1])
    module.function("scale")[1, 4](x, np.int32(4))
    assert (x.to_host().tolist(), launches.to_host()) == ([20, -3, 20, -1], 2)


@pytest.mark.parametrize("name", ["scale.cu", *BUILDS])
def test_a_file_is_told_by_its_contents(device, built, name):
    if name in ("scale.cu", "ptx") or str(device).startswith("cuda"):
        check_scales(device.load_file(built / name))
    else:
        with pytest.raises(PtxLoadError, match=f"{name}: the simulator runs PTX.*nvcc -ptx"):
            device.load_file(str(built / name))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MACHINE_CODE)
def test_machine_code_has_checked_launches(device, built, name):
    load = device.load_cubin if name == "cubin" else device.load_fatbin
    module, x = load(bytearray((built / name).read_bytes())), device.alloc_zeros(4, f32)
    check_scales(module)
    for arguments, message in [
        ((x,), "missing 1 required"),
        ((x, 4), r"np\.int32"),
        ((x, np.int64(4)), "8 bytes and not 4"),
        ((np.int32(4), x), "4 bytes and not 8"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            module.function("scale")[1, 1](*arguments)
    with pytest.raises(PtxLoadError, match="no variable 'nothing'"):
        module.get_global("nothing", f32)
    with pytest.raises(PtxLoadError, match="no function 'nothing'; it has: scale"):
        module.function("nothing")


@pytest.mark.gpu
def test_a_cubin_for_another_gpu(device, tmp_path):
    (tmp_path / "scale.ptx").write_text(SCALE.replace("sm_70", "sm_75"))
    target = "sm_80" if device.info().target.sm < 80 else "sm_75"
    program = ptxas.find(13) or shutil.which("ptxas") or pytest.skip("needs ptxas")
    subprocess.run([program, f"-arch={target}", "scale.ptx", "-o", "out"], cwd=tmp_path, check=True)
    with pytest.raises(PtxLoadError, match=f"compile it for {device.info().target}"):
        device.load_file(tmp_path / "out")


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", ["ptx", "cuda"])
def test_text_as_people_save_it(device, built, tmp_path, kind, saving):
    text = SOURCE
    if kind == "ptx":
        text = "// Größe über 2\n" + (built / "ptx").read_text().replace("scale.cu", "größe.cu")
    path = tmp_path / "Zoë's kernels" / "größe.txt"
    path.parent.mkdir()
    path.write_bytes(SAVINGS[saving](text))
    check_scales(device.load_file(path))
    check_scales(getattr(device, f"load_{kind}")(path.read_bytes()))


@pytest.mark.parametrize("name", MACHINE_CODE)
def test_every_truncation_is_refused_before_the_driver_sees_it(driver, built, name):
    gpu, data = kaio.Device(), (built / name).read_bytes()
    load = gpu.load_cubin if name == "cubin" else gpu.load_fatbin
    for size in range(len(data)):
        with pytest.raises(PtxLoadError, match=r"truncated|empty|this is not a"):
            load(data[:size])
    assert "cuModuleLoadDataEx" not in driver.calls


@pytest.mark.parametrize("name", MACHINE_CODE)
def test_checking_damaged_machine_code_raises_nothing_else(built, name):
    check = _machine_code.check_cubin if name == "cubin" else _machine_code.check_fatbin
    data, refused, rng = (built / name).read_bytes(), 0, random.Random(0)
    assert sorted(check(data)) == ["factor", "launches"]
    for _ in range(2000):
        damaged = bytearray(data)
        for _ in range(4):
            damaged[rng.randrange(len(data))] = rng.choice([0, 1, 0x7F, 0xFF])
        try:
            check(bytes(damaged))
        except PtxLoadError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda d, f: d.load_cubin(b""), "empty"),
        (lambda d, f: d.load_fatbin(bytes(100)), "not a fatbin"),
        (lambda d, f: d.load_cubin(SCALE.encode()), "not a cubin.*version"),
        (lambda d, f: d.load_cubin((f / "fatbin").read_bytes()), "use load_fatbin"),
        (lambda d, f: d.load_ptx((f / "cubin").read_bytes()), "use load_cubin"),
        (lambda d, f: d.load_ptx(SOURCE), "use load_cuda"),
        (lambda d, f: d.load_ptx("scale.ptx"), "load_file takes a path"),
        (lambda d, f: d.load_ptx(SCALE.replace("ret;", "rét;")), "ASCII.*line 19"),
        (lambda d, f: d.load_cuda("int a;\n\0int b;"), "NUL in line 2"),
        (lambda d, f: d.load_file(f / "missing"), "can't read.*missing"),
        (lambda d, f: d.load_file(f), "can't read"),
        (lambda d, f: d.load_file("a\0b"), "can't read"),
        (lambda d, f: d.load_file(shutil.which("g++")), "for the host"),
        (lambda d, f: d.load_ptx(SCALE).function("scale\0"), "no function"),
        (lambda d, f: d.load_ptx(SCALE).function(None), "no function"),
        (lambda d, f: d.load_file(f / "ptx").get_global("factor\0", f32), "has: factor, launches"),
        (lambda d, f: d.load_ptx(SCALE, target="sm_120"), "can't run code for the target"),
    ],
)
def test_what_can_not_be_loaded(device, built, load, message):
    with pytest.raises(PtxLoadError, match=message):
        load(device, built)


@pytest.mark.parametrize(
    "data", [b"", b" \n", b"hello", bytes(64), random.Random(0).randbytes(999)]
)
def test_a_file_of_something_else(device, tmp_path, data):
    (tmp_path / "kernel.ptx").write_bytes(data)
    with pytest.raises(PtxLoadError, match=r"kernel\.ptx: .*(empty|not PTX)"):
        device.load_file(tmp_path / "kernel.ptx")


@pytest.mark.parametrize(
    "options",
    [{"opt_level": 5}, {"opt_level": True}, {"max_registers": 1000}, {"optimise": 3}],
    ids=str,
)
def test_a_bad_jit_option(device, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        device.load_ptx(SCALE, **options)


def test_jit_options_change_no_result(device):
    x = np.ones(1, np.float32)
    options = {"opt_level": 0, "max_registers": 32, "line_info": False, "target": "sm_75"}
    device.load_ptx(SCALE, **options).function("scale")[1, 1](3.0, x, 0)
    device.load_module(kaio.parse.parse_ptx(SCALE), **options).function("scale")[1, 1](3.0, x, 1)
    assert x.tolist() == [10]


def test_the_target_option_admits_newer_instructions(device):
    text = SCALE.replace("ret;", "redux.sync.add.u32 %r0, %r0, 1;")
    with pytest.raises(PtxLoadError, match="sm_80"):
        device.load_ptx(text)
    device.load_ptx(text, target="sm_80").function("scale")


def test_variables_are_checked_and_keep_their_module(device, built):
    module = device.load_file(built / "ptx")
    with pytest.raises(ArgumentError, match="has 4 bytes, which is not a whole number of f64"):
        module.get_global("launches", kaio.f64)
    with pytest.raises(ArgumentError, match=r"has 8 bytes, which is not \(3,\) of f32"):
        module.get_global("factor", f32, 3)
    factor = module.get_global("factor", f32)
    with pytest.raises(ArgumentError, match="close"):
        factor.free()
    module.get_global("factor", f32)[1:].copy_from([5])  # dropping this view frees nothing
    del module
    assert factor.to_host().tolist() == [2, 5]
    with device.load_file(built / "ptx") as module:
        factor = module.get_global("factor", f32)
    with pytest.raises(PtxLoadError, match="module that is closed"):
        factor.to_host()


def test_variables_are_ordered_with_launches_on_other_streams(gpu, built):
    module, side = gpu.load_file(built / "ptx"), gpu.create_stream()
    x, values = gpu.alloc_from([1, 1], f32), gpu.alloc_from([7, 8], f32)
    module.function("scale")[1, 2](x, 0)
    module.get_global("factor", f32).copy_from(values, stream=side)
    module.function("scale")[1, 2](x, 2)
    module.function("scale").configure(1, 2, stream=side)(None, 0)
    assert module.get_global("launches", i32).to_host().tolist() == [3]
    assert x.to_host().tolist() == [7, 8]
