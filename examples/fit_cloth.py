"""Finds the stiffness and drag of a falling cloth from where it ends up, by derived gradients."""

import numpy as np
import torch

import kaio
from kaio import Array, Array2D, f32, i32

GRAVITY, SECONDS = np.array([0, 0, -9.8]), 0.02


@kaio.kernel
def advance(
    position: Array2D[f32],
    velocity: Array2D[f32],
    neighbours: Array2D[i32],
    lengths: Array2D[f32],
    material: Array[f32],
    new_position: Array2D[f32],
    new_velocity: Array2D[f32],
):
    i = kaio.global_idx.x
    if i >= len(position):
        return
    acceleration = GRAVITY - material[1] * velocity[i]
    for j, length in zip(neighbours[i], lengths[i], strict=True):
        if j >= 0:
            spring = position[j] - position[i]
            acceleration += material[0] * (1 - length / np.linalg.norm(spring)) * spring
    is_pinned = i % 2 == 0 and position[i, 1] == 0
    moving = (velocity[i] + SECONDS * acceleration) * (0 if is_pinned else 1)
    new_position[i], new_velocity[i] = position[i] + SECONDS * moving, moving


step = kaio.torch.custom_op(
    advance,
    over=lambda c: len(c.position),
    outputs={"new_position": "position", "new_velocity": "velocity"},
    backward="auto",
)


def cloth(side, device):
    """Return a flat sheet's points, each one's neighbours or -1, and its distances from them."""
    rows, columns = np.divmod(np.arange(side * side), side)
    points = np.stack([columns, rows, 0 * rows], 1) / side
    row, column = rows[:, None] + [0, 0, 1, -1], columns[:, None] + [1, -1, 0, 0]
    is_inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < side)
    neighbours = np.where(is_inside, row * side + column, -1).astype(np.int32)
    lengths = np.linalg.norm(points[neighbours] - points[:, None], axis=2)
    arrays = points.astype(np.float32), neighbours, lengths.astype(np.float32)
    return [torch.from_numpy(each).to(device) for each in arrays]


def main(side=6, steps=8):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    start, neighbours, lengths = cloth(side, device)

    def simulate(material):
        position, velocity = start, torch.zeros_like(start)
        for _ in range(steps):
            position, velocity = step(position, velocity, neighbours, lengths, material)
        return position

    truth = torch.tensor([300.0, 2.0], device=device)
    observed = simulate(truth)
    # Logarithms keep both numbers positive, and put them on one scale.
    guess = torch.tensor([120.0, 4.0], device=device).log().requires_grad_()
    optimiser = torch.optim.LBFGS([guess], max_iter=12, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        error = (simulate(guess.exp()) - observed).square().sum()
        error.backward()
        return error

    optimiser.step(loss)
    torch.testing.assert_close(guess.exp(), truth, rtol=0.02, atol=0)
    print("stiffness {:.1f} and drag {:.2f}, which were 300 and 2".format(*guess.exp().tolist()))


if __name__ == "__main__":
    main()
