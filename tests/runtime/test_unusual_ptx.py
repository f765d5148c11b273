"""What the driver loads is never stopped by kaio's own reader of PTX."""

import numpy as np
import pytest

import kaio
from kaio.parse._outline import parse_outline
from tests import ptxas

HEADER = ".version 8.8\n.target sm_70\n.address_size 64\n"
BODY = """{
    .reg .b64 %p; .reg .b32 %r;
    ld.param.u64 %p, [out]; ld.param.u32 %r, [value]; st.global.u32 [%p], %r;
}
"""
HIDDEN = ".hidden .param .align 64 .b8 extra[128]"


def entry(name, params=".param .u64 out, .param .u32 value"):
    return f".visible .entry {name}({params})\n{BODY}"


def stored(function, *values):
    out = function._module.device.alloc_zeros(1, kaio.i32)
    found = []
    for value in values:
        function[1, 1](out, value)
        found += out.to_host().tolist()
    return found


@pytest.mark.parametrize(
    "params",
    [
        f".param .u64 out, .param .u32 value, {HIDDEN}",
        f"{HIDDEN}, .param .u64 out, .hidden .param .u64 more, .param .u32 value",
    ],
    ids=["last", "first"],
)
def test_a_hidden_parameter_takes_no_argument(either, params):
    assert stored(either.load_ptx(HEADER + entry("k", params)).function("k"), 1, 2, 3) == [1, 2, 3]


def test_the_preprocessors_line_markers(either, tmp_path):
    text = (
        HEADER + '# 1 "k.ptx"\n' + entry("k", '.param .u64 out,\n#line 7 "k.h"\n.param .u32 value')
    )
    assert not ptxas.find(12) or ptxas.run(text)[0]
    (path := tmp_path / "k.txt").write_text(text)
    assert stored(either.load_file(path).function("k"), 5) == [5]


@pytest.fixture
def newer_driver(driver, monkeypatch):
    """A driver that lists a module's kernels, and knows a word of PTX that kaio does not."""
    from tests.runtime.fake_driver import Calls, Refused

    load = Calls.cuModuleLoadDataEx

    def functions(self, _, module):
        names = self.find(module).kernels()
        return [Calls.cuModuleGetFunction(self, module, name.encode()) for name in names]

    def parameter(self, function, index):
        params = self.find(function)[1].passed_params()
        if index >= len(params):
            raise Refused("INVALID_VALUE")
        return 0, params[index].nbytes

    calls = {
        "cuModuleLoadDataEx": lambda self, data, *rest: load(
            self, data.replace(b".novel", b""), *rest
        ),
        "cuModuleGetFunctionCount": lambda self, module: len(self.find(module).kernels()),
        "cuModuleEnumerateFunctions": functions,
        "cuFuncGetName": lambda self, function: self.find(function)[1].name.encode(),
        "cuFuncGetParamInfo": parameter,
    }
    for name, function in calls.items():
        monkeypatch.setattr(Calls, name, function, raising=False)


@pytest.mark.usefixtures("early_wrapper")
def test_the_driver_lists_the_kernels_that_cannot_be_read(newer_driver):
    novel = entry("novel", ".param .u64 out, .novel .param .u32 value")
    module = kaio.Device().load_ptx(f"{HEADER}{novel}.global .u32 count = 4;\n{entry('usual')}")
    assert stored(module.function("novel"), np.int32(1), np.int32(2)) == [1, 2]
    assert stored(module.function("usual"), 3) == [3]
    assert module.get_global("count", kaio.i32).to_host().tolist() == [4]
    with pytest.raises(kaio.ArgumentError, match="4 bytes long"):
        stored(module.function("novel"), np.int64(1))


#: ptxas takes both, and kaio's reader would miss the kernel or its parameters.
UNREADABLE = [
    f'{HEADER}.file 1 "a\n{{b"\n{entry("k")}',
    ".version 1.2\n.target sm_10\n.entry k"
    + BODY.replace("{", "{ .param .u64 out; .param .u32 value;"),
]


@pytest.mark.parametrize("text", UNREADABLE, ids=["string", "version 1"])
def test_the_reader_knows_when_it_has_missed_something(text):
    assert parse_outline(text) == ({}, [], False)


@pytest.mark.gpu
def test_a_real_driver_lists_them(device):
    assert stored(device.load_ptx(UNREADABLE[0]).function("k"), np.int32(6)) == [6]
