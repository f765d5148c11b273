"""Training on two CPU processes, which `test_distributed.py` starts with torchrun."""

import copy
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel

import kaio
from kaio import ops
from tests.operators.training.trainable import CASES, plain_gradients, tensors

#: For each op, the axes on which its tensors may be sharded with nothing to send in the forward.
FREE = {
    "matmul": [(1, None), (None, 1), (2, 0)],
    "rope": [(1, 1, None, None)],
}
#: The same, where something must be sent: whole rows, or the count of targets.
SENDING = {
    "rope": [(2, 2, None, None)],
    "cross_entropy": [(0, 0)],
}


#: These take too long on the simulator for every run of the tests.
MORE_FREE = {
    "elementwise": [(2, 0)],
    "cumsum": [(2,)],
    "max": [(2,)],
    "rms_norm": [(1, None)],
    "attention": [(0, 0), (1, 1)],
}
MORE_SENDING = {"softmax": [(2,)], "linear_cross_entropy": [(1, 0, 1)]}


def assert_close(made, expected):
    torch.testing.assert_close(made, expected, rtol=1e-4, atol=1e-4)


def check_dtensors(mesh, name, axes, wrap=lambda op: op):
    """Return how many collectives the forward took."""
    (floats, rest), op = tensors(name), CASES[name][0]
    given = [
        distribute_tensor(x, mesh, [Replicate() if axis is None else Shard(axis)])
        for x, axis in zip(floats + rest, axes, strict=True)
    ]
    wanted = [x.requires_grad_() for x in given[: len(floats)]]
    made = wrap(op)(*given).full_tensor()
    assert_close(made, op(*floats, *rest))
    found = torch.autograd.grad((made**2).sum(), wanted)
    assert_close([x.full_tensor() for x in found], plain_gradients(name, floats, rest))
    with CommDebugMode() as traffic:
        op(*given)
    return traffic.get_total_counts()


def check_backward_from_a_sharded_loss(mesh):
    (logits,), (targets,) = tensors("cross_entropy")
    shards = [distribute_tensor(x.clone(), mesh, [Shard(0)]) for x in (logits, targets)]
    ops.cross_entropy(shards[0].requires_grad_(), shards[1]).backward()
    ops.cross_entropy(logits.requires_grad_(), targets).backward()
    assert_close(shards[0].grad.full_tensor(), logits.grad)


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8, 5))

    def forward(self, x):
        return ops.matmul(x, self.weight).square().mean()


def check_data_parallel(mesh):
    model, x = Head(), torch.randn(4, 3, 8)
    replicated = DistributedDataParallel(copy.deepcopy(model))
    sharded = fully_shard(copy.deepcopy(model), mesh=mesh)
    for _ in range(2):  # FSDP frees and refills the parameters' memory between steps
        model(x).backward()
        for each in replicated, sharded:
            each(x.chunk(2)[dist.get_rank()]).backward()
    expected = [p.grad for p in model.parameters()]
    assert_close([p.grad for p in replicated.parameters()], expected)
    assert_close([p.grad.full_tensor() for p in sharded.parameters()], expected)


def main():
    torch.manual_seed(0)
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    is_whole = "--all" in sys.argv
    free, sending = (FREE | MORE_FREE, SENDING | MORE_SENDING) if is_whole else (FREE, SENDING)
    for table in free, sending:
        for name, choices in table.items():
            for axes in choices:
                assert bool(check_dtensors(mesh, name, axes)) == (table is sending), (name, axes)
    if is_whole:
        check_dtensors(
            mesh, "matmul", (1, None), torch.compile(fullgraph=True, backend="aot_eager")
        )
    check_backward_from_a_sharded_loss(mesh)
    with pytest.raises(kaio.ArgumentError, match="'b' is a plain tensor among DTensors"):
        ops.matmul(distribute_tensor(torch.ones(2, 2), mesh), torch.ones(2, 2))
    check_data_parallel(mesh)
    print("all agree")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
