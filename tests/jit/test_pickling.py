"""Kernels in other processes."""

import copy
import os
import pickle
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, f32, i32
from tests.fragment_kernels import matmul
from tests.runtime.support import ROOT, add, run_python

SCRIPT = """
import dataclasses, multiprocessing, sys
import numpy as np
import kaio
from kaio import Array, f32

@dataclasses.dataclass
class Line:
    slope: f32
    offset: "f32"

    def at(self, x):
        return self.slope * x + self.offset if x > 0 else 0.0

def clamp(x):
    return x if x < LIMIT else LIMIT

LIMIT = 6.0

@kaio.kernel(block=4)
def apply(line: Line, x: "Array[f32]"):
    i = kaio.thread_idx.x
    x[i] = clamp(line.at(x[i]))

def run(kernel, line):
    x = np.arange(4, dtype=np.float32)
    kernel.over(4)(line, x)
    return x.tolist()
"""
EXPECTED = "[0.0, 3.0, 5.0, 6.0]\n"


@pytest.fixture
def environment():
    return {"KAIO_DEVICE": os.environ["KAIO_DEVICE"]}


def run_elsewhere(data, call, environment):
    code = f"import pickle, numpy as np\nsent = pickle.loads({data!r})\n{textwrap.dedent(call)}"
    return run_python(code, **environment).stdout


def test_an_importable_kernel_goes_by_name():
    assert pickle.loads(pickle.dumps(add)) is add is copy.deepcopy(add)
    assert len(pickle.dumps(add)) < 100


def test_a_launcher_is_refused():
    with pytest.raises(ArgumentError, match="send the kernel"):
        pickle.dumps(add[1, 2])
    with pytest.raises(ArgumentError, match="send the kernel"):
        pytest.importorskip("cloudpickle").dumps(add[1, 2])


def test_a_scripts_kernel_in_spawned_workers(tmp_path, environment):
    main = """
if __name__ == "__main__":
    run(apply, Line(0, 0))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(run, (apply, Line(2, 1))))
"""
    (tmp_path / "script.py").write_text(SCRIPT + main)
    assert run_python(tmp_path / "script.py", **environment).stdout == EXPECTED


@pytest.mark.parametrize("home", ["a script that is gone", "a notebook"])
def test_a_kernel_that_the_other_process_can_not_import(tmp_path, environment, home):
    pytest.importorskip("cloudpickle")
    send = "import cloudpickle\nprint(cloudpickle.dumps((run, apply, Line(2, 1))).hex())"
    code = SCRIPT + send
    if home == "a notebook":
        pytest.importorskip("IPython")
        code = f"import IPython\nIPython.InteractiveShell.instance().run_cell({code!r})"
    (tmp_path / "script.py").write_text(code)
    data = bytes.fromhex(run_python(tmp_path / "script.py", IPYTHONDIR=str(tmp_path)).stdout)
    (tmp_path / "script.py").unlink()
    assert run_elsewhere(data, "print(sent[0](*sent[1:]))", environment) == EXPECTED


def test_a_class_that_launches_the_kernel_that_it_is_passed_to(tmp_path, environment):
    pytest.importorskip("cloudpickle")
    method = "    def run(self):\n        return run(apply, self)\n\n    def at("
    send = "import cloudpickle\nprint(cloudpickle.dumps(Line(2, 1)).hex())"
    (tmp_path / "script.py").write_text(SCRIPT.replace("    def at(", method) + send)
    data = bytes.fromhex(run_python(tmp_path / "script.py").stdout)
    assert run_elsewhere(data, "print(sent.run())", environment) == EXPECTED


def make_scaler(factor, dtype):
    def scaled(value):
        return value * factor if value > 0 else value

    @kaio.kernel(check=True)
    def scale(x: "Array[dtype]", n: i32):
        for i in range(n):
            x[i] = scaled(x[i])

    return scale


def test_a_factorys_kernel_keeps_its_closure_annotations_and_options(environment):
    pytest.importorskip("cloudpickle")
    call = """
        import kaio, pytest
        x = np.array([-1, 2], np.float32)
        sent[1, 1](x, 2)
        print(x.tolist())
        with pytest.raises(kaio.ArgumentError, match="f32"):
            sent[1, 1](x.astype(float), 2)
        with pytest.raises(kaio.OutOfBoundsError, match="test_pickling.py"):
            sent[1, 1](x, 3)
    """
    assert run_elsewhere(pickle.dumps(make_scaler(3, f32)), call, environment) == "[-1.0, 6.0]\n"


def test_without_cloudpickle_the_error_gives_the_ways_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    with pytest.raises(pickle.PicklingError, match=r"top of a module.*cloudpickle"):
        pickle.dumps(make_scaler(3, f32))


@pytest.mark.gpu
def test_each_rank_of_torchrun_launches_on_its_tensors_gpu(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "rank.py").write_text(
        textwrap.dedent("""
        import os, torch, torch.distributed as dist
        from tests.runtime.support import add
        dist.init_process_group("gloo")
        rank = int(os.environ["LOCAL_RANK"])
        gpu = torch.device("cuda", rank % torch.cuda.device_count())
        y = torch.zeros(4, device=gpu)
        add[1, 4](torch.full((4,), rank + 1.0, device=gpu), y)
        dist.all_reduce(y)
        assert y.tolist() == [3] * 4
        print("right", flush=True)
        """)
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", tmp_path / "rank.py"]
    names = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo", "KAIO_DEVICE": "sim"}
    result = subprocess.run(
        command, env=os.environ | names, capture_output=True, text=True, timeout=200
    )
    assert result.stdout.count("right") == 2, result.stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_kernel_with_fragments_goes_by_value_after_it_has_run(environment):
    a, c = np.ones((64, 64), np.float16), np.zeros((64, 64), np.float32)
    matmul[1, 128](a, a, c)
    call = """
        a, c = np.ones((64, 128), np.float16), np.zeros((64, 64), np.float32)
        sent[1, 128](a, a.T.copy(), c)
        print(c.min(), c.max())
    """
    assert run_elsewhere(pickle.dumps(matmul), call, environment) == "128.0 128.0\n"
