"""The compiled loops of t-SNE.

`shape` has an entry for each coordinate. As a tuple it gives each dimension code of its own.

With ``w = 1 / (1 + |y_i - y_j|^2)``, a quarter of the gradient at point i is
``sum_j p_ij w (y_i - y_j) - sum_j w^2 (y_i - y_j) / Z``, where Z is the sum of w over all pairs.
"""

from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled, inlined

Shape = tuple[int, ...]
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@inlined
def _point(places: Array, row: int, shape: Shape) -> tuple[np.float32, np.float32, np.float32]:
    y = places[row, 1] if len(shape) > 1 else ZERO
    return places[row, 0], y, places[row, 2] if len(shape) > 2 else ZERO


@inlined
def _add(out: Array, row: int, x: float, y: float, z: float, shape: Shape) -> None:
    out[row, 0] += x
    if len(shape) > 1:
        out[row, 1] += y
    if len(shape) > 2:
        out[row, 2] += z


@compiled
def attraction(starts: Array, columns: Array, p: Array, places: Array, shape: Shape) -> Array:
    """Return ``sum_j p_ij w (y_i - y_j)``, from P in CSR form with each pair once."""
    forces = np.zeros_like(places)
    for row in range(len(places)):
        (x, y, z), fx, fy, fz = _point(places, row, shape), ZERO, ZERO, ZERO
        for edge in range(starts[row], starts[row + 1]):
            other = columns[edge]
            a, b, c = _point(places, other, shape)
            a, b, c = x - a, y - b, z - c
            pull = p[edge] / (ONE + a * a + b * b + c * c)
            fx, fy, fz = fx + pull * a, fy + pull * b, fz + pull * c
            _add(forces, other, -pull * a, -pull * b, -pull * c, shape)
        _add(forces, row, fx, fy, fz, shape)
    return forces


@compiled
def wide_attraction(starts: Array, columns: Array, p: Array, places: Array, shape: Shape) -> Array:
    """Return the same forces as `attraction`, in any number of dimensions."""
    forces = np.zeros_like(places)
    for row in range(len(places)):
        for edge in range(starts[row], starts[row + 1]):
            other, square = columns[edge], ONE
            for axis in range(len(shape)):
                offset = places[row, axis] - places[other, axis]
                square += offset * offset
            pull = p[edge] / square
            for axis in range(len(shape)):
                force = pull * (places[row, axis] - places[other, axis])
                forces[row, axis] += force
                forces[other, axis] -= force
    return forces


@inlined
def _spline(value: np.float32) -> tuple[int, Any, Any]:
    """Return the first of three nodes, and the quadratic B-spline's weights and slopes on them."""
    middle = int(value + HALF)
    low, high = np.float32(middle) + HALF - value, value - np.float32(middle) + HALF
    weights = (HALF * low * low, HALF + low * high, HALF * high * high)
    return middle - 1, weights, (-low, low - high, high)


@compiled
def spread(nodes: Array, shape: Shape, grid: Array) -> None:
    """Add a unit mass at each of `nodes` to a 3-D grid, whose unused leading axes have size 1."""
    flat = (0, (ONE, ZERO, ZERO), (ZERO, ZERO, ZERO))
    for row in range(len(nodes)):
        i, u, _ = _spline(nodes[row, len(shape) - 3]) if len(shape) > 2 else flat
        j, v, _ = _spline(nodes[row, len(shape) - 2]) if len(shape) > 1 else flat
        k, w, _ = _spline(nodes[row, len(shape) - 1])
        for a in range(3 if len(shape) > 2 else 1):
            for b in range(3 if len(shape) > 1 else 1):
                for c in range(3):
                    grid[np.uint32(i + a), np.uint32(j + b), np.uint32(k + c)] += u[a] * v[b] * w[c]


@compiled
def slopes_at(nodes: Array, shape: Shape, grid: Array) -> tuple[Array, float]:
    """Return the gradient of the grid's spline at each of `nodes`, and the sum of its values."""
    flat = (0, (ONE, ZERO, ZERO), (ZERO, ZERO, ZERO))
    slopes, total = np.empty_like(nodes), 0.0
    for row in range(len(nodes)):
        i, u, du = _spline(nodes[row, len(shape) - 3]) if len(shape) > 2 else flat
        j, v, dv = _spline(nodes[row, len(shape) - 2]) if len(shape) > 1 else flat
        k, w, dw = _spline(nodes[row, len(shape) - 1])
        value, x, y, z = ZERO, ZERO, ZERO, ZERO
        for a in range(3 if len(shape) > 2 else 1):
            for b in range(3 if len(shape) > 1 else 1):
                level, rise = ZERO, ZERO
                for c in range(3):
                    node = grid[np.uint32(i + a), np.uint32(j + b), np.uint32(k + c)]
                    level, rise = level + w[c] * node, rise + dw[c] * node
                value, z = value + u[a] * v[b] * level, z + u[a] * v[b] * rise
                x, y = x + du[a] * v[b] * level, y + u[a] * dv[b] * level
        total += float(value)
        for axis in range(len(shape)):
            slopes[row, axis] = (x, y, z)[axis + 3 - len(shape)]
    return slopes, total


@compiled
def near_repulsion(
    places: Array, boxes: Array, firsts: Array, steps: Array, reach: float, shape: Shape
) -> tuple[Array, float]:
    """Return the forces of the kernel's part ``t^3 w`` that ends at `reach`, and its sum.

    Here ``t = 1 - (1 + r^2) / (1 + reach^2)``. Points are sorted by their boxes, of side `reach`,
    and box b starts at ``firsts[b]``. `steps` lead to the runs of three boxes that come after it.
    """
    forces, total, inverse = np.zeros_like(places), 0.0, np.float32(1 / (1 + reach**2))
    for row in range(len(places)):
        (x, y, z), fx, fy, fz, share = _point(places, row, shape), ZERO, ZERO, ZERO, ZERO
        for step in steps:
            box = boxes[row] + step
            for other in range(max(firsts[box - 1], row + 1), firsts[box + 2]):
                a, b, c = _point(places, np.uint32(other), shape)
                a, b, c = x - a, y - b, z - c
                u = ONE + a * a + b * b + c * c
                t, w = max(ONE - u * inverse, ZERO), ONE / u
                push = t * t * w * (t * w + np.float32(3) * inverse)
                share, fx, fy, fz = (
                    share + t * t * t * w,
                    fx + push * a,
                    fy + push * b,
                    fz + push * c,
                )
                _add(forces, np.uint32(other), -push * a, -push * b, -push * c, shape)
        _add(forces, row, fx, fy, fz, shape)
        total += 2 * float(share)
    return forces, total


@compiled
def descend(
    places: Array, velocity: Array, gains: Array, slope: Array, rate: float, momentum: float
) -> None:
    """Take one step with momentum and a gain for each value (Jacobs, 1988). Arrays are flat."""
    for at in range(len(places)):
        is_steady = velocity[at] * slope[at] < 0
        gains[at] = max(gains[at] + 0.2 if is_steady else gains[at] * 0.8, 0.01)
        velocity[at] = min(max(momentum * velocity[at] - rate * gains[at] * slope[at], -5), 5)
        places[at] += velocity[at]
