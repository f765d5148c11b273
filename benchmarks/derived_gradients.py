"""Derived backwards against hand-written ones, each timed as autograd calls it.

The two ops of a pair share their forward. A hand-written backward is a kaio kernel in the same
style as that forward, and the time of either includes the clearing of whatever it adds to.
"""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from harness import compare_on_gpu, print_figure

import kaio
from kaio import Array, Array2D, f32, i32
from kaio.torch import custom_op

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import fit_cloth
from silu_gate import silu, silu_gate


@kaio.elementwise
def gated(gate, up):
    return gate.dtype(silu(f32(gate)) * up)


def slopes(grad, gate, up):
    grad, x = f32(grad), f32(gate)
    sigmoid = 1 / (1 + math.exp(-x))
    slope = sigmoid * (1 + x * (1 - sigmoid))
    return gate.dtype(grad * up * slope), gate.dtype(grad * x * sigmoid)


@kaio.kernel
def gate_gradients(grad, gate, up, dgate, dup):
    i = kaio.global_idx.x
    if i < len(grad):
        dgate[i], dup[i] = slopes(grad[i], gate[i], up[i])


@kaio.kernel(block=256)
def spring_gradients(
    dnew_position: Array2D[f32],
    dnew_velocity: Array2D[f32],
    position: Array2D[f32],
    velocity: Array2D[f32],
    neighbours: Array2D[i32],
    lengths: Array2D[f32],
    material: Array[f32],
    dposition: Array2D[f32],
    dvelocity: Array2D[f32],
    dmaterial: Array[f32],
):
    i, dstiffness, ddrag = kaio.global_idx.x, f32(0), f32(0)
    if i < len(position):
        is_pinned = i % 2 == 0 and position[i, 1] == 0
        dmoving = (dnew_velocity[i] + fit_cloth.SECONDS * dnew_position[i]) * (not is_pinned)
        pull, own = fit_cloth.SECONDS * dmoving, dnew_position[i].copy()
        dvelocity[i], ddrag = dmoving - material[1] * pull, -(velocity[i] @ pull)
        for j, length in zip(neighbours[i], lengths[i], strict=True):
            if j >= 0:
                spring = position[j] - position[i]
                inverse, along = 1 / np.linalg.norm(spring), spring @ pull
                stretch = 1 - length * inverse
                dstiffness += stretch * along
                dspring = material[0] * (stretch * pull + length * inverse**3 * along * spring)
                own -= dspring
                for axis in range(3):
                    kaio.atomic.add(dposition, (j, axis), dspring[axis])
        for axis in range(3):
            kaio.atomic.add(dposition, (i, axis), own[axis])
    dstiffness, ddrag = kaio.block.sum(dstiffness), kaio.block.sum(ddrag)
    if kaio.thread_idx.x == 0:
        kaio.atomic.add(dmaterial, 0, dstiffness)
        kaio.atomic.add(dmaterial, 1, ddrag)


def derived(outputs, inputs):
    """Return the upstream gradients, and a function that runs only the backward."""
    upstream = [torch.randn_like(each) for each in outputs]
    return upstream, lambda: torch.autograd.grad(outputs, inputs, upstream, retain_graph=True)


def cases(elements, side, device):
    gate, up = (torch.randn(elements, device=device).bfloat16().requires_grad_() for _ in "ab")
    plain = gate.detach(), up.detach()
    (grad,), backward = derived([gated(gate, up)], [gate, up])
    by_hand = kaio.elementwise(slopes)
    yield "SiLU gate, elementwise", backward, lambda: by_hand(grad, *plain), 1e-2

    launch = {"over": lambda c: len(c.gate)}
    op = custom_op(silu_gate, outputs={"out": "gate"}, backward="auto", **launch)
    (grad,), backward = derived([op(gate, up)], [gate, up])
    by_hand = custom_op(gate_gradients, outputs={"dgate": "gate", "dup": "up"}, **launch)
    yield "SiLU gate, a kernel", backward, lambda: by_hand(grad, *plain), 1e-2

    flat, neighbours, lengths = fit_cloth.cloth(side, device)
    position = flat + torch.randn_like(flat) * 0.1 / side
    state = position, torch.randn_like(flat), neighbours, lengths, flat.new_tensor([300, 2])
    given = [each.detach().requires_grad_(at in (0, 1, 4)) for at, each in enumerate(state)]
    upstream, backward = derived(fit_cloth.step(*given), [given[at] for at in (0, 1, 4)])
    outputs = {
        "dposition": lambda c: torch.zeros_like(c.position),
        "dvelocity": "velocity",
        "dmaterial": lambda c: torch.zeros_like(c.material),
    }
    by_hand = custom_op(spring_gradients, over=lambda c: len(c.position), outputs=outputs)
    yield "Springs", backward, lambda: by_hand(*upstream, *state), 1e-3


def check(backward, by_hand, tolerance):
    for found, expected in zip(backward(), by_hand(), strict=True):
        assert (found - expected).float().norm() <= tolerance * expected.float().norm()


if __name__ == "__main__":
    for title, backward, by_hand, tolerance in cases(2**26, 2048, "cuda"):
        check(backward, by_hand, tolerance)
        times = compare_on_gpu(title, {"derived": backward, "by hand": by_hand}, 30, "us")
        print_figure("derived over by hand", times["by hand"] / times["derived"])
