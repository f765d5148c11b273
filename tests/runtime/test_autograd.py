"""Every way of writing a tensor raises its version, or is refused if autograd follows it."""

import pytest

import kaio
from kaio import ArgumentError, f32
from kaio.parse import parse_ptx
from kaio.runtime._launch._written_pointers import written_pointers
from tests.runtime.support import add

torch = pytest.importorskip("torch")

PTX = """
.version 7.0
.target sm_80
.address_size 64

.visible .entry add(.param .u64 x, .param .u64 y)
{
    .reg .b64 %x, %y, %offset;
    .reg .b32 %thread;
    .reg .f32 %a, %b;
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %x, %thread, 4, %x;
    mad.wide.u32 %y, %thread, 4, %y;
    ld.global.f32 %a, [%x];
    ld.global.f32 %b, [%y];
    add.f32 %b, %a, %b;
    st.global.f32 [%y], %b;
    ret;
}
"""


@pytest.fixture(params=["host", "device"])
def tensor(request):
    """Makes tensors of two ones: on the CPU, or on a GPU, where launches get a wrapper."""
    if request.param == "host":
        return lambda: torch.ones(2)
    request.getfixturevalue("gpu")
    library = request.getfixturevalue("libraries")("torch")
    return lambda: library.array([1, 1])


def unreadable(device):
    """A function whose code kaio can't read, as with a cubin."""
    module = device.load_ptx(PTX)
    module._code = None
    return module.function("add")[1, 2]


WRITERS = {
    "launch": lambda device: add[1, 2],
    "tuned": lambda device: kaio.autotune(configs=[{"block": 2}])(add).over(2),
    "ptx": lambda device: device.load_ptx(PTX).function("add")[1, 2],
    "ir": lambda device: device.load_module(parse_ptx(PTX)).function("add")[1, 2],
    "copy": lambda device: lambda x, y: device.alloc_from(x).copy_to(y),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_only_what_is_written_gets_a_new_version_or_is_refused(tensor, writer):
    write, x, y = WRITERS[writer](kaio.Device()), tensor().requires_grad_(), tensor()
    for count in range(1, 4):
        write(x, y)
        assert (x._version, y._version) == (0, count)
    y.requires_grad_()
    for count in range(4, 7):
        with pytest.raises(ArgumentError, match=r"autograd is following.*no_grad"):
            write(x, y)
        with torch.no_grad():
            write(x, y)
        assert y._version == count
    assert kaio.Device().alloc_from(y)[0] == (1 if writer == "copy" else 7)


def test_a_saved_tensor_that_is_overwritten_fails_the_backward(tensor):
    saved, weight = tensor(), tensor().requires_grad_()
    for _ in range(3):
        loss = (weight * saved).sum()
        add[1, 2](weight, saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.filterwarnings("ignore:.*(torch.jit|the trace)")
def test_a_tangent_or_a_trace_is_refused(device):
    x, forward = torch.ones(2, device=_place(device)), torch.autograd.forward_ad
    for _ in range(3):
        add[1, 2](x, x.clone())
    with forward.dual_level(), pytest.raises(ArgumentError, match="autograd is following"):
        add[1, 2](x, forward.make_dual(x.clone(), x))
    with pytest.raises(ArgumentError, match=r"jit\.trace"):
        torch.jit.trace(lambda y: add[1, 2](x, y) or y, x.clone())
    from torch.fx.experimental.proxy_tensor import make_fx

    with pytest.raises(ArgumentError, match="make_fx"):
        make_fx(lambda y: add[1, 2](x, y) or y)(x.clone())


def _place(device):
    return "cpu" if str(device).startswith("sim") else str(device)


@pytest.mark.parametrize("make", [WRITERS["launch"], WRITERS["ptx"], unreadable])
def test_launches_within_an_autograd_function(tensor, make):
    launch = make(kaio.Device())

    class Shift(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            launch(x, y := tensor())
            return y

        @staticmethod
        def backward(ctx, gradient):
            launch(*ctx.saved_tensors, tensor())
            return gradient

    for _ in range(3):
        x = tensor().requires_grad_()
        y = Shift.apply(x)
        (y.sum() + (x * x).sum()).backward()
        assert (x._version, x.grad.tolist()) == (0, [3, 3])


def test_code_that_can_not_be_read_may_write_any_tensor(tensor):
    launch, x, y = unreadable(kaio.Device()), tensor(), tensor()
    for count in range(1, 4):
        launch(x, y)
        assert (x._version, y._version) == (count, count)
    with pytest.raises(ArgumentError, match="autograd is following argument 'x'"):
        launch(x.requires_grad_(), y)


@pytest.mark.parametrize(
    ("line", "certain", "possible"),
    [
        ("", "y", ""),
        ("red.global.add.f32 [%x], %a;", "xy", ""),
        ("atom.global.add.f32 %a, [%x], %a;", "xy", ""),
        ("st.global.u64 [%y], %x;", "y", "x"),
        ("mov.u64 %offset, x;", "y", "x"),
        ("cp.async.ca.shared.global [%thread], [%x], 4;", "y", ""),
        ("ld.global.u64 %offset, [%x]; add.u64 %y, %y, %offset;", "y", ""),
        (".reg .pred %p; setp.lt.u64 %p, %x, 64; selp.f32 %b, %a, %b, %p;", "y", ""),
        (".reg .pred %p; setp.lt.f32 %p, %a, %b; selp.u64 %y, %x, %y, %p;", "xy", ""),
    ],
)
def test_which_pointers_ptx_writes_through(line, certain, possible):
    (kernel,) = parse_ptx(PTX.replace("ret;", f"{line} ret;")).kernels
    assert written_pointers(kernel) == ({*certain}, {*possible})


@pytest.mark.usefixtures("early_wrapper")
def test_each_replay_is_a_write(gpu, libraries):
    x, y, out, copy, weight = (libraries("torch").array([1, 1]) for _ in range(5))
    source = gpu.alloc_zeros(2, f32)
    weight.requires_grad_()
    with gpu.capture() as graph:
        add[1, 2](x, y)
        kaio.ops.cumsum(x, out=out)
        source.copy_to(copy)
        with torch.no_grad():
            add[1, 2](x, weight)
    kaio.ops._cumsum.CUMSUM.forget()
    before = [each._version for each in (x, y, out, copy, weight)]
    graph.replay()
    after = [each._version for each in (x, y, out, copy, weight)]
    assert [new - old for new, old in zip(after, before, strict=True)] == [0, 1, 1, 1, 1]
    y.requires_grad_()
    with pytest.raises(ArgumentError, match="autograd is following a tensor that this graph"):
        graph.replay()
    assert libraries("torch").values(y) == [2, 2]
