"""The compiled loops of the city-block kernel. All arrays are C-contiguous float32.

The innermost loops run along points, so that they use SIMD without reordering any sum.
"""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.compiled import compiled

# At a greater distance the kernel changes no sum, and its products are slow denormal numbers.
FARTHEST = np.float32(30)


@compiled
def negated_distances(queries: Array, points: Array, caps: Array, out: Array) -> None:
    """Fill `out` with minus the capped distances between `queries` and `points`.

    The shapes are (n_queries, d), (d, n_points), (d,) and (n_queries, n_points), where d is a
    multiple of 4.
    """
    n_axes, n_points = points.shape
    for row in range(len(queries)):
        for point in range(n_points):
            out[row, point] = 0
        for axis in range(0, n_axes, 4):
            a, b = queries[row, axis], queries[row, axis + 1]
            c, d = queries[row, axis + 2], queries[row, axis + 3]
            cap_a, cap_b, cap_c, cap_d = caps[axis], caps[axis + 1], caps[axis + 2], caps[axis + 3]
            for point in range(n_points):
                first = min(abs(points[axis, point] - a), cap_a)
                second = min(abs(points[axis + 1, point] - b), cap_b)
                third = min(abs(points[axis + 2, point] - c), cap_c)
                fourth = min(abs(points[axis + 3, point] - d), cap_d)
                out[row, point] = max(
                    out[row, point] - ((first + second) + (third + fourth)), -FARTHEST
                )


@compiled
def signed_sums(points: Array, is_label: Array, weights: Array, out: Array) -> None:
    """Add ``weights[k, i] * sign(points[j, i] - points[j, k])``, summed over k, to ``out[j, i]``.

    On an axis that `is_label`, the sign's absolute value is taken.
    """
    n_axes, n_points = out.shape
    zero = np.float32(0)
    for axis in range(n_axes):
        below = np.float32(1 if is_label[axis] else -1)
        for other in range(n_points):
            place = points[axis, other]
            for point in range(n_points):
                weight, value = weights[other, point], points[axis, point]
                rise = weight if value > place else zero
                out[axis, point] += below * weight if value < place else rise
