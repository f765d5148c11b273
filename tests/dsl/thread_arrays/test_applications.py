"""Programs as users of NumPy, numba and Warp write them, against the same code run by Python."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

from tests.dsl.oracle import launch

GRAVITY = np.array([0.0, -9.81, 0.0])
SKY, GROUND = np.array([0.5, 0.7, 1.0]), np.array([0.3, 0.2, 0.1])
PALETTE = np.array([[1.0, 0, 0], [0, 0.5, 0], [0.25, 0.25, 1]])
NEIGHBOURS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
CELLS = np.int32([[0, 1, 2, 3], [4, 2, 1, 5], [5, 0, 3, 4]])


def like_numpy(*specs):
    """Make a test of a function of arrays. A shape stands for random floats of that shape."""

    def make_test(function):
        @pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 3e-4), ("f8", 1e-11)])
        def test(dtype, tolerance):
            rng = np.random.default_rng(1)
            wanted = [
                rng.normal(size=each).astype(dtype) if type(each) is tuple else np.copy(each)[()]
                for each in specs
            ]
            found = launch(function, *wanted)
            function(*wanted)
            for got, want in zip(found, wanted, strict=True):
                np.testing.assert_allclose(got, want, tolerance, tolerance)

        return test

    return make_test


def normalize(v):
    length = np.linalg.norm(v)
    return v / length if length > 0 else v


def vec3(x=0.0, y=0.0, z=0.0):
    return np.array([x, y, z])


@like_numpy((6, 3), (6, 3), (6,))
def test_n_body(pos, vel, mass):
    for i in range(len(pos)):
        acc = np.zeros(3)
        for j in range(len(pos)):
            if i == j:
                continue
            r = pos[j] - pos[i]
            acc += mass[j] * r / (np.dot(r, r) + 0.1) ** 1.5
        vel[i] += 0.01 * acc
    for i in range(len(pos)):
        pos[i] += vel[i] * 0.01


@like_numpy((6, 3), (6, 3))
def test_periodic_forces_start_as_zero(pos, out):
    box = np.array([2.0, 3.0, 2.5])
    for i, p in enumerate(pos):
        force = 0.0
        for q in pos[:i]:
            d = p - q
            d -= box * np.round(d / box)
            if (r2 := np.sum(d**2)) < 1.5:
                force += 24 * d / (r2 + 1) ** 4
        out[i] = force


@like_numpy((4, 3), (4, 3), np.int32([0, 1, 30, 7]))
def test_bouncing_particles_start_as_views(pos, vel, steps):
    for i in range(len(pos)):
        p, v = pos[i], vel[i]
        for _ in range(steps[i]):
            v = v + GRAVITY * 0.05
            p = p + v * 0.05
            if p[1] < -1:
                v[1] = -0.5 * v[1]
                p[1] = -1
        pos[i], vel[i] = p, v


@like_numpy((6, 3), (6, 3))
def test_a_speed_limit_writes_through_where_it_kept_the_view(vel, out):
    for i in range(len(vel)):
        v = vel[i]
        if np.linalg.norm(v) > 1:
            v = normalize(v)
        v *= 0.5
        v[i % 3] += 1
        vel[i, 0] = 7
        out[i] = v[::-1]


@like_numpy((5, 3), (5,))
def test_a_view_or_a_default(points, out):
    for i in range(len(points)):
        p = points[i] if out[i] > 0 else vec3(1, 2, 3.0)
        out[i] = p[0] + p[-1]


def quat_mul(a, b):
    w = a[0] * b[0] - np.dot(a[1:], b[1:])
    return np.concatenate(([w], a[0] * b[1:] + b[0] * a[1:] + np.cross(a[1:], b[1:])))


def skew(w):
    return np.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])


@like_numpy((3, 4), (3, 3), (3, 3))
def test_rigid_bodies(quats, omega, torque):
    inertia = np.diag([1.0, 2.0, 3.0])
    for i in range(len(quats)):
        q = normalize(quats[i])
        k = skew(q[1:])
        rotation = np.eye(3) + 2 * q[0] * k + 2 * k @ k
        world = rotation @ inertia @ rotation.T
        w = omega[i]
        w += 0.1 * np.linalg.inv(world) @ (torque[i] - np.cross(w, world @ w))
        q += 0.05 * quat_mul(np.append(0, w), q)
        quats[i] = q / np.sqrt((q * q).sum())


@like_numpy((6, 3), (6, 3), CELLS, (6, 3))
def test_elastic_tetrahedra(rest, x, cells, forces):
    for cell in cells:
        before, now = rest[cell], x[cell]
        dm, ds = (before[1:] - before[0]).T, np.column_stack([now[k] - now[0] for k in (1, 2, 3)])
        f = ds @ np.linalg.inv(dm)
        strain = 0.5 * (f.T @ f - np.identity(3))
        stress = f @ (2 * strain + 0.3 * np.trace(strain) * np.eye(3))
        h = -abs(np.linalg.det(dm)) / 6 * stress @ np.linalg.inv(dm).T
        forces[cell[1:]] += h.T
        forces[cell[0]] -= h.sum(axis=1)


@like_numpy((6, 2), CELLS[:, :3], (6, 6))
def test_a_stiffness_matrix(nodes, triangles, matrix):
    for e in range(triangles.shape[0]):
        ids = triangles[e]
        m = np.ones((3, 3))
        m[:, 1:] = nodes[ids, :]
        gradients = np.linalg.solve(m, np.eye(3))[1:]
        local = 0.5 * np.abs(np.linalg.det(m)) * np.einsum("ki,kj->ij", gradients, gradients)
        matrix[ids[:, None], ids] += local


class Ray(NamedTuple):
    origin: np.ndarray
    direction: np.ndarray

    def at(self, t):
        return self.origin + t * self.direction


@like_numpy((5, 4), (8, 3))
def test_a_ray_tracer(spheres, image):
    for pixel in range(len(image)):
        ray = Ray(vec3(0, 0, -3.0), normalize(vec3(pixel / 8 - 0.5, 0.1 - pixel % 2 * 0.2, 1)))
        colour, weight = np.zeros(3), np.ones(3)
        for _bounce in range(3):
            nearest, hit = math.inf, -1
            for k in range(len(spheres)):
                oc = ray.origin - spheres[k, :3]
                b = oc @ ray.direction
                gap = b * b - oc @ oc + spheres[k, 3] ** 2
                t = -b - math.sqrt(gap) if gap > 0 else -1
                if 1e-2 < t < nearest:
                    nearest, hit = t, k
            if hit < 0:
                colour += weight * (SKY if ray.direction[1] > 0 else GROUND)
                break
            p = ray.at(nearest)
            n = normalize(p - spheres[hit, :3])
            weight *= 0.5 + PALETTE[hit % 3] / 2
            ray = Ray(p, ray.direction - 2 * ray.direction.dot(n) * n)
        image[pixel] = np.clip(colour, 0, 1) ** (1 / 2.2)


@like_numpy((6, 3), (6, 3), (6, 3))
def test_rays_against_a_box(origins, directions, out):
    for i in range(len(out)):
        t0, t1 = (-1 - origins[i]) / directions[i], (1 - origins[i]) / directions[i]
        near, far = np.minimum(t0, t1), np.maximum(t0, t1)
        normal = np.zeros(3)
        if near.max() <= far.min():
            axis = np.argmax(near)
            normal[axis] = -np.sign(directions[i][axis])
        out[i] = normal


@like_numpy((7, 2), (7, 4))
def test_a_kalman_filter(measured, out):
    f = np.eye(4)
    f[0, 2] = f[1, 3] = 0.1
    h, x, p = np.eye(2, 4), np.zeros(4), np.eye(4) * 10
    for t, z in enumerate(measured):
        x = f @ x
        p = f @ p @ f.T + 0.01 * np.eye(4)
        if not np.isnan(z).any() and z[0] > -1:
            gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.diag([0.5, 0.5]))
            x += gain @ (z - h @ x)
            p = (np.eye(4) - gain @ h) @ p
        out[t] = x


def lorenz(s):
    x, y, z = s
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


@like_numpy((2, 3))
def test_runge_kutta_for_many_steps(states):
    for i in range(len(states)):
        y, h = states[i], 0.001
        for _ in range(100):
            k1 = lorenz(y)
            k2 = lorenz(y + h / 2 * k1)
            k3 = lorenz(y + h / 2 * k2)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + lorenz(y + h * k3))
        states[i, :] = y


@like_numpy((3, 2))
def test_newtons_method(roots):
    for guess in roots:
        x = guess + 3
        for _ in range(40):
            residual = np.array([x[0] ** 2 + x[1] ** 2 - 4, x[0] - x[1]])
            if np.allclose(residual, 0, atol=1e-5):
                break
            x -= np.linalg.solve([[2 * x[0], 2 * x[1]], [1, -1]], residual)
        guess[:] = x


@like_numpy((9, 4), (3, 4), np.zeros(9, np.int32))
def test_k_means(points, centres, labels):
    for i, p in enumerate(points):
        labels[i] = np.argmin(((centres - p) ** 2).sum(axis=1))
    sums, counts = np.zeros_like(centres), np.zeros(len(centres))
    for p, label in zip(points, labels, strict=True):
        sums[label] += p
        counts[label] += 1
    centres[:] = sums / np.maximum(counts, 1)[:, None]


@like_numpy((70, 3), (3, 3), (3,))
def test_a_principal_axis(points, covariance, axis):
    mean = sum(points) / len(points)
    covariance[...] = sum(np.outer(p - mean, p - mean) for p in points) / (len(points) - 1)
    v, change, trips = np.ones(3), 1.0, 0
    while change > 1e-3 and trips < 5:
        v, last = normalize(covariance @ v), v
        change, trips = np.abs(v - last).max(), trips + 1
    axis[:] = v


@like_numpy((70, 3), (2, 3))
def test_a_bounding_box(points, box):
    low, high = points[0], np.full(3, -np.inf)
    for p in points:
        low, high = np.minimum(low, p), np.maximum(high, p)
    box[0], box[1] = low, high


@like_numpy((5, 5), (5, 5))
def test_filters_on_windows(image, out):
    sobel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            window = image[y - 1 : y + 2, x - 1 : x + 2]
            edge = np.hypot(np.sum(window * sobel), np.sum(window * sobel.T))
            out[y, x] = edge + np.median(window)


@like_numpy((4, 4), (4, 4))
def test_neighbours_by_integer_vectors(grid, out):
    for y in range(grid.shape[0]):
        for x in range(grid.shape[1]):
            for step in NEIGHBOURS:
                at = np.array([y, x]) + step
                if np.all(at >= 0) and np.all(at < grid.shape):
                    out[y, x] += grid[tuple(at)]


@like_numpy((5, 2), (8, 8, 2))
def test_particles_onto_a_grid(x, grid):
    for p in range(len(x)):
        place = np.clip(x[p] + 3, 1, 5)
        base = (place - 0.5).astype(int)
        fx = place - base
        w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
        for i, j in np.ndindex(3, 3):
            offset = np.array([i, j])
            grid[base[0] + i, base[1] + j] += w[i][0] * w[j][1] * (offset - fx)


@like_numpy((4, 9))
def test_lattice_boltzmann(f):
    c = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    w = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36
    for i in range(len(f)):
        cell = abs(f[i])
        rho = cell.sum()
        u = cell @ c / rho
        cu = 3 * c @ u
        f[i] -= (cell - rho * w * (1 + cu + cu**2 / 2 - 1.5 * u @ u)) / 0.6


@like_numpy((4, 3), (5, 3), (5,), (2, 5), (4, 2))
def test_a_small_network(x, w1, b1, w2, out):
    for i in range(len(x)):
        logits = w2 @ np.tanh(w1 @ x[i] + b1)
        e = np.exp(logits - logits.max())
        e /= e.sum()
        out[i] = e


@like_numpy((5, 3), (3, 4, 4), (5, 3))
def test_skinning(vertices, bones, weights):
    for i in range(len(vertices)):
        blend = sum(weights[i, k] * bones[k] for k in range(len(bones)))
        vertices[i] = (blend @ np.array([*vertices[i], 1]))[:3]


@like_numpy((5,), (4, 4))
def test_a_chain_of_joints(angles, out):
    pose = np.eye(4)
    for angle in angles:
        joint = np.eye(4)
        joint[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        joint[:3, 3] = 1, 0, 0.5
        pose = pose @ joint
        if angle < 0:
            pose = pose.T
    out[:, :] = pose


@like_numpy((5, 5), (5,))
def test_elimination_with_swapped_rows(matrix, b):
    a, n = np.hstack([matrix, b[:, None]]), len(b)
    for k in range(n):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k] /= a[k, k]
        for row in range(n):
            if row != k:
                a[row] -= a[row, k] * a[k]
    b[:] = a[:, -1]


@like_numpy((3, 3), (3, 3))
def test_gram_schmidt_and_cholesky(m, out):
    q = m.copy()
    for i in range(3):
        for j in range(i):
            q[:, i] -= (q[:, j] @ q[:, i]) * q[:, j]
        q[:, i] /= np.linalg.norm(q[:, i])
    a, low = m @ m.T + np.eye(3), np.zeros((3, 3))
    for i in range(3):
        for j in range(i + 1):
            rest = a[i, j] - np.dot(low[i, :j], low[j, :j])
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    m[:], out[:] = q, low


@like_numpy((12,), (4,), np.zeros(4, np.int64))
def test_the_nearest_few(distances, out, ids):
    best, found = np.full(4, np.inf), np.full(4, -1)
    for j, d in enumerate(distances):
        k = 3
        if d < best[k]:
            while k > 0 and best[k - 1] > d:
                best[k], found[k] = best[k - 1], found[k - 1]
                k -= 1
            best[k], found[k] = d, j
    order = np.argsort(-best)
    out[:], ids[:] = np.sort(-best), found[order]


@dataclasses.dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3))

    def push(self, force, dt):
        self.velocity += force * dt
        if self.velocity @ self.velocity > 0.25:
            self.velocity = 0.5 * normalize(self.velocity)
        self.position += self.velocity * dt


@like_numpy((2, 3), (6, 3))
def test_objects_with_vectors(positions, forces):
    for i in range(len(positions)):
        body = Body(positions[i])
        for force in forces:
            body.push(force, 0.5)


@like_numpy((4, 3, 3), (4, 3))
def test_the_farthest_corner(triangles, out):
    for i in range(len(out)):
        corners = triangles[i] - triangles[i].mean(axis=0)
        best = corners[0]
        for corner in corners[1:]:
            if corner @ corner > best @ best:
                best = corner
        other = corners[i % 3] if best[0] > 0 else best * 2
        out[i] = other + min(corners, key=np.linalg.norm)


@like_numpy((4, 2), (6,), (6, 2))
def test_a_bezier_curve(control, ts, out):
    for i, t in enumerate(ts):
        points = control
        while len(points) > 1:
            points = (1 - t) * points[:-1] + t * points[1:]
        out[i] = points[0]


@like_numpy(np.uint8([[[250, 9, 77], [0, 255, 128]]]), np.zeros((1, 2), np.uint8))
def test_pixels(image, grey):
    for x in range(image.shape[1]):
        grey[0, x] = int(image[0, x] @ np.array([0.25, 0.5, 0.25]))
        image[0, x] = np.clip(image[0, x][::-1] * 1.5, 0, 255).astype(np.uint8)


@like_numpy((4, 4), (4,), np.int32(6))
def test_jacobi_iteration(a, b, trips):
    x, spare = np.zeros(4), np.empty(4)
    for _ in range(trips):
        for i in range(4):
            spare[i] = (b[i] - a[i] @ x) / 8
        x[:] = spare
    b[:] = x


@like_numpy((4, 4), (4,), np.int32(5))
def test_two_buffers_are_swapped(a, b, trips):
    x, spare = np.zeros(4), np.empty(4)
    for _ in range(trips):
        for i in range(4):
            spare[i] = (b[i] - a[i] @ x) / 8
        x, spare = spare, x
    b[:] = x
