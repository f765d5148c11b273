"""Runs hand-written PTX on the simulator, with NumPy arrays as arguments."""

import numpy as np

from kaio.parse import parse_ptx
from kaio.sim import Memory, Program

# The body starts on line 1 of k.ptx. It finds its arguments in %a0, %a1, ..., its index in the
# block in %t and in the grid in %i, and the addresses of 32-bit items %i in %e0, %e1, ...
_HEAD = (
    ".version 8.7 .target sm_90a .address_size 64 {outside} .visible .entry k({params}) {{ "
    ".reg .pred %p<10>; .reg .b16 %h<10>; .reg .b32 %r<40>, %t, %b, %i; .reg .f32 %f<10>; "
    ".reg .b64 %d<10>, %a<10>, %e<10>; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; "
    "mov.u32 %i, %ntid.x; mad.lo.u32 %i, %b, %i, %t; {loads} "
)


def module_of(body, arguments=0, outside=""):
    params = ", ".join(f".param .u64 arg{n}" for n in range(arguments))
    loads = " ".join(
        f"ld.param.u64 %a{n}, [arg{n}]; mad.wide.u32 %e{n}, %i, 4, %a{n};" for n in range(arguments)
    )
    head = _HEAD.format(outside=outside, params=params, loads=loads)
    module = parse_ptx(head + body.lstrip("\n") + "\n}", filename="k.ptx")
    module.validate()
    return module


def launch(
    module, *arrays, grid=1, block=1, shared=0, cooperative=False, cluster=None, checks=True
):
    """Launch a module's first kernel, and return what each array holds afterwards."""
    memory = Memory()
    addresses = [memory.allocate(array.nbytes) for array in arrays]
    views = [memory.bytes_at(at, a.nbytes) for at, a in zip(addresses, arrays, strict=True)]
    for view, array in zip(views, arrays, strict=True):
        view[:] = array.ravel().view(np.uint8)
    grid, block = ((*np.atleast_1d(shape).tolist(), 1, 1)[:3] for shape in (grid, block))
    params = np.array(addresses, np.uint64).tobytes()
    name, cluster = module.kernels[0].name, cluster and (cluster, 1, 1)
    Program(module, memory, checks).launch(name, grid, block, shared, params, cooperative, cluster)
    return [view.view(a.dtype).reshape(a.shape) for view, a in zip(views, arrays, strict=True)]


def run(body, *arrays, outside="", **config):
    return launch(module_of(body, len(arrays), outside), *arrays, **config)


def evaluate(mnemonic, result_dtype, *sources):
    """Apply an instruction to arrays of operands, one thread to an item."""
    registers = {2: "%h", 4: "%r", 8: "%d"}
    arrays = [np.zeros(len(sources[0]), result_dtype), *sources]
    names = [f"{registers[array.itemsize]}{n}" for n, array in enumerate(arrays)]
    lines = [f"mad.wide.u32 %e{n}, %i, {a.itemsize}, %a{n};" for n, a in enumerate(arrays)]
    lines += [f"ld.global.b{8 * a.itemsize} {names[n]}, [%e{n}];" for n, a in enumerate(arrays)]
    lines.append(f"{mnemonic} {', '.join(names)};")
    lines.append(f"st.global.b{8 * arrays[0].itemsize} [%e0], {names[0]};")
    return run("\n".join(lines), *arrays, block=len(arrays[0]))[0]
