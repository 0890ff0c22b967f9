"""The compiled loops of t-SNE's grid, and of its update.

`axes` has an entry for each coordinate. As a tuple it gives each dimension code of its own.

With ``w = 1 / (1 + |y_i - y_j|^2)``, a quarter of the gradient at point i is
``sum_j p_ij w (y_i - y_j) - sum_j w^2 (y_i - y_j) / Z``, where Z is the sum of w over all pairs.

A grid has three axes, of which the unused last ones have size 1. Point y lies at
``(y - low) * scale + 1`` on it. Indices are unsigned, which spares a test for negative ones.
"""

from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled, inlined

Axes = tuple[int, ...]
ZERO, HALF, ONE, THREE = np.float32(0), np.float32(0.5), np.float32(1), np.float32(3)
# The spline of an unused axis.
FLAT = (0, (ONE, ZERO, ZERO), (ZERO, ZERO, ZERO))
GAIN_RISE, GAIN_FALL, MIN_GAIN = np.float32(0.2), np.float32(0.8), np.float32(0.01)
# In widths of the kernel, for each step.
MAX_SPEED = np.float32(5)


@inlined
def _spline(offset: np.float32, scale: np.float32) -> tuple[Any, Any, Any]:
    """Return the first of three nodes, and the quadratic B-spline's weights and slopes on them."""
    position = offset * scale + HALF
    first = np.int64(position)
    right = position - np.float32(first)
    left = ONE - right
    weights = (HALF * left * left, HALF + left * right, HALF * right * right)
    return first, weights, (-left, left - right, right)


@compiled
def spread(
    places: Array, scale: np.float32, low: Array, axes: Axes, first: int, slab: Array
) -> None:
    """Add a unit mass at each place to a `slab` of the grid, which begins at its row `first`.

    A node gets its masses in the order of the points, however the grid is cut into slabs.
    """
    height = slab.shape[0]
    for row in range(places.shape[0]):
        i, u, _ = _spline(places[row, 0] - low[0], scale)
        i -= first
        if i < -2 or i >= height:
            continue
        j, v, _ = _spline(places[row, 1] - low[1], scale) if len(axes) > 1 else FLAT
        k, w, _ = _spline(places[row, 2] - low[2], scale) if len(axes) > 2 else FLAT
        for a in range(3):
            if 0 <= i + a < height:
                for b in range(3 if len(axes) > 1 else 1):
                    for c in range(3 if len(axes) > 2 else 1):
                        mass = u[a] * v[b] * w[c]
                        slab[np.uint64(i + a), np.uint64(j + b), np.uint64(k + c)] += mass


@compiled
def slopes_at(
    places: Array, scale: np.float32, low: Array, axes: Axes, grid: Array, slopes: Array
) -> None:
    """Write the gradient of the grid's spline at each place, per spacing of the nodes."""
    for row in range(places.shape[0]):
        i, u, du = _spline(places[row, 0] - low[0], scale)
        j, v, dv = _spline(places[row, 1] - low[1], scale) if len(axes) > 1 else FLAT
        k, w, dw = _spline(places[row, 2] - low[2], scale) if len(axes) > 2 else FLAT
        x = y = z = ZERO
        for c in range(3 if len(axes) > 2 else 1):
            for b in range(3 if len(axes) > 1 else 1):
                level = rise = ZERO
                for a in range(3):
                    node = grid[np.uint64(i + a), np.uint64(j + b), np.uint64(k + c)]
                    level += u[a] * node
                    rise += du[a] * node
                x += v[b] * w[c] * rise
                y += dv[b] * w[c] * level
                z += v[b] * dw[c] * level
        slopes[row, 0] = x
        if len(axes) > 1:
            slopes[row, 1] = y
        if len(axes) > 2:
            slopes[row, 2] = z


@compiled
def near_repulsion(
    places: Array,
    boxes: Array,
    firsts: Array,
    steps: Array,
    reach: float,
    axes: Axes,
    start: int,
    stop: int,
    forces: Array,
) -> float:
    """Add the forces of the kernel's part ``t^3 w`` that ends at `reach`, and return its sum.

    Here ``t = 1 - (1 + r^2) / (1 + reach^2)``. Points are sorted by their boxes, of side `reach`,
    and box b starts at ``firsts[b]``. `steps` lead to the runs of three boxes that come after it.
    Each point from `start` to `stop` meets those after it, and `forces` begins at `start`.
    """
    total, inverse = 0.0, np.float32(1 / (1 + reach * reach))
    for row in range(start, stop):
        x = places[row, 0]
        y = places[row, 1] if len(axes) > 1 else ZERO
        z = places[row, 2] if len(axes) > 2 else ZERO
        fx = fy = fz = share = ZERO
        for turn in range(steps.shape[0]):
            box = boxes[row] + steps[turn]
            for later in range(firsts[box - 1] if turn else row + 1, firsts[box + 2]):
                other, slot = np.uint64(later), np.uint64(later - start)
                a = x - places[other, 0]
                b = y - places[other, 1] if len(axes) > 1 else ZERO
                c = z - places[other, 2] if len(axes) > 2 else ZERO
                u = ONE + a * a + b * b + c * c
                t, w = ONE - u * inverse, ONE / u
                t = HALF * (t + abs(t))
                push = t * t * w * (t * w + THREE * inverse)
                share += t * t * t * w
                fx, fy, fz = fx + push * a, fy + push * b, fz + push * c
                forces[slot, 0] -= push * a
                if len(axes) > 1:
                    forces[slot, 1] -= push * b
                if len(axes) > 2:
                    forces[slot, 2] -= push * c
        forces[row - start, 0] += fx
        if len(axes) > 1:
            forces[row - start, 1] += fy
        if len(axes) > 2:
            forces[row - start, 2] += fz
        total += 2 * np.float64(share)
    return total


@compiled
def descend(
    places: Array,
    velocity: Array,
    gains: Array,
    pulls: Array,
    pushes: Array,
    exaggeration: np.float32,
    rate: np.float32,
    momentum: np.float32,
) -> None:
    """Take one step with momentum and a gain for each value (Jacobs, 1988). Arrays are flat."""
    for at in range(places.shape[0]):
        slope = exaggeration * pulls[at] - pushes[at]
        gain = gains[at] + GAIN_RISE if velocity[at] * slope < ZERO else gains[at] * GAIN_FALL
        gain = gain if gain > MIN_GAIN else MIN_GAIN
        speed = momentum * velocity[at] - rate * gain * slope
        speed = speed if speed < MAX_SPEED else MAX_SPEED
        speed = speed if speed > -MAX_SPEED else -MAX_SPEED
        gains[at], velocity[at] = gain, speed
        places[at] += speed
