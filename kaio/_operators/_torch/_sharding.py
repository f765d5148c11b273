"""Calls an op on DTensors: each process makes the call on its own shards.

Only a call with a DTensor imports this, since `torch.distributed.tensor` is slow to load.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from kaio._errors import ArgumentError
from kaio._operators._operator import Named, Operator, Options
from kaio._operators._splitting import Labels, sample_ranks
from kaio._operators._views import Result, Shape, View


def apply_to_shards(
    operator: Operator,
    given: Named,
    options: Options,
    results: dict[str, Result],
    apply: Callable[[Operator, Named, Options], Sequence[Any]],
) -> list[Any]:
    """`results` has the whole shape of each output, and `apply` takes this process's shards."""
    tensors = {name: x for name, x in given.items() if isinstance(x, DTensor)}
    mesh = next(iter(tensors.values())).device_mesh
    _check(operator.name, given, results, mesh)
    shapes = {name: tuple(x.shape) for name, x in (tensors | results).items()}
    splitting, ranks = operator.splitting, sample_ranks(given)
    assert splitting is not None
    labels = {name: splitting.labels(name, len(x), ranks, options) for name, x in shapes.items()}
    cuts = _cuts(mesh, tensors, labels, shapes)

    def placements(name: str, otherwise: Placement) -> list[Placement]:
        axes = [_axis_of(cut, labels[name], shapes[name]) for cut in cuts]
        return [
            Replicate() if cut is None else otherwise if axis is None else Shard(axis)
            for cut, axis in zip(cuts, axes, strict=True)
        ]

    # Each process finds a part of the gradient of an argument that all of them share.
    shards = {
        name: x.redistribute(mesh, placements(name, Replicate())).to_local(
            grad_placements=placements(name, Partial())
        )
        for name, x in tensors.items()
    }
    return [
        DTensor.from_local(
            shard,
            mesh,
            placements(name, Partial()),
            shape=torch.Size(shapes[name]),
            stride=View.dense(0, None, shapes[name]).strides,
        )
        for name, shard in zip(results, apply(operator, given | shards, options), strict=True)
    ]


def _check(op: str, given: Named, results: dict[str, Result], mesh: Any) -> None:
    if not results:
        raise ArgumentError(f"{op} can't write into a DTensor's shards: leave out 'out'")
    for name, x in given.items():
        if isinstance(x, DTensor):
            if x.device_mesh != mesh:
                raise ArgumentError(f"{op}: argument {name!r} is on another mesh than the first")
        elif isinstance(x, torch.Tensor):
            raise ArgumentError(
                f"{op}: argument {name!r} is a plain tensor among DTensors: say how it is spread, "
                "with DTensor.from_local or distribute_tensor"
            )


def _axis_of(label: Hashable, labels: Labels, shape: Shape) -> int | None:
    """Return the axis with a label, unless the array is broadcast along it."""
    is_cut = label is not None and label in labels and shape[labels.index(label)] != 1
    return labels.index(label) if is_cut else None


def _cuts(
    mesh: Any, tensors: Named, labels: dict[str, Labels], shapes: dict[str, Shape]
) -> list[Hashable]:
    """Choose the label that each axis of the mesh cuts, or None. The largest tensors stay put."""
    names = [*tensors]
    # Not a sort by size, whose comparisons would make torch.compile specialise on symbolic sizes.
    if all(type(tensors[name].numel()) is int for name in names):
        names.sort(key=lambda name: -tensors[name].numel())
    cuts: list[Hashable] = []
    for along in range(mesh.ndim):
        cuts.append(None)
        for name in names:
            if type(placement := tensors[name].placements[along]) is not Shard:
                continue
            label = labels[name][placement.dim]
            axes = {each: _axis_of(label, labels[each], shape) for each, shape in shapes.items()}
            sizes = [shapes[each][axis] for each, axis in axes.items() if axis is not None]
            pieces = mesh.size(along)
            for earlier, cut in enumerate(cuts):
                pieces *= mesh.size(earlier) if cut == label else 1
            # Sizes differ where heads are grouped, and each piece must then have whole groups.
            is_even = all(n == sizes[0] for n in sizes) or all(n % pieces == 0 for n in sizes)
            # An output of size 1 there would be made whole by every process, and counted by each.
            repeats = any(
                label in labels[n] and axes[n] is None for n in shapes if n not in tensors
            )
            if axes[name] is not None and is_even and not repeats:
                cuts[-1] = label
                break
    return cuts
