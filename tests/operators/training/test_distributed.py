"""DDP, FSDP2 and DTensors, on two CPU processes under torchrun.

The processes meet through files, since torch's TCP store would listen on every interface. They then
talk over the loopback interface alone.
"""

import os
import pathlib
import subprocess
import sys

import pytest

from tests.operators.training.trainable import slow


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
@pytest.mark.parametrize("flags", [[], slow(["--all"])], ids=["some ops", "all"])
def test_two_processes_agree_with_one(flags, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    meeting.append(f"--rdzv-endpoint={tmp_path / 'agent'}")
    settings = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    script = ["-m", "tests.operators.training.distributed", tmp_path / "workers", *flags]
    done = subprocess.run(
        [*torchrun, *meeting, *script],
        cwd=pathlib.Path(__file__).parents[3],
        env=os.environ | settings | {"KAIO_DEVICE": "sim"},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert (done.returncode, done.stdout.count("all agree")) == (0, 2), done.stderr[-6000:]
