"""The linear map from eigenvectors to coordinates that keeps local distances best."""

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.patches import Patches

MAX_ROUNDS = 20
# A few thousand Jacobians settle a map of a few dozen numbers.
MAX_PATCHES = 5000


def jacobians(patches: Patches, values: Array, most: int = MAX_PATCHES) -> Array:
    """Return slopes of `values` (n, q) along evenly spaced patches' tangents, as (count, m, q)."""
    step = -(-len(patches.members) // most)
    bases, members = patches.bases[::step], patches.members[::step]
    extents = patches.extents[::step]
    return np.asarray(
        bases.mT @ values[members] / np.where(extents > 0, extents, np.inf)[..., None]
    )


def distortion(slopes: Array) -> float:
    """Return the RMS of ``singular value - 1`` over square Jacobians."""
    return float(np.sqrt(np.mean((_polar(slopes)[1] - 1) ** 2)))


def best_scale(slopes: Array) -> float:
    """Return the factor that gives square Jacobians their least distortion."""
    stretches = _polar(slopes)[1]
    return float(stretches.sum() / (stretches**2).sum())


def fit_metric(slopes: Array) -> tuple[Array, float]:
    """Return the (q, m) map A that brings each ``J @ A`` nearest a rotation, and the distortion."""
    count, n_components, n_vectors = slopes.shape
    # Whitening keeps the fit well conditioned when one coordinate is far shorter than another.
    flat = slopes.reshape(-1, n_vectors)
    powers, axes = np.linalg.eigh(flat.T @ flat / count)
    whitening = axes / np.sqrt(np.where(powers > 1e-14 * powers[-1], powers, np.inf))
    flat = flat @ whitening
    mapping = _factor_of_metric(flat.reshape(slopes.shape))
    error = np.inf
    for _ in range(MAX_ROUNDS):
        rotations, stretches = _polar((flat @ mapping).reshape(count, n_components, n_components))
        previous, error = error, float(np.sqrt(np.mean((stretches - 1) ** 2)))
        if error > previous * (1 - 1e-3):
            break
        # The columns of `flat` are orthogonal, so least squares is one product.
        mapping = flat.T @ rotations.reshape(-1, n_components) / count
    return whitening @ mapping, error


def _factor_of_metric(slopes: Array) -> Array:
    """Solve ``J M J' = I`` over all patches by least squares, and take M's top m factors."""
    count, n_components, n_vectors = slopes.shape
    left, right = np.triu_indices(n_vectors)
    gram = np.zeros((len(left), len(left)))
    totals = np.zeros(len(left))
    for span in tiles(count, len(left), min_rows=64):
        products = (slopes[span].mT @ slopes[span])[:, left, right]
        gram += products.T @ products
        totals += products.sum(axis=0)
    slot = np.empty((n_vectors, n_vectors), np.intp)
    slot[left, right] = slot[right, left] = np.arange(len(left))
    # With P = J'J, entry (ab, cd) of the normal equations is the sum of P_ac P_bd + P_ad P_bc.
    normal = gram[slot[np.ix_(left, left)], slot[np.ix_(right, right)]]
    normal += gram[slot[np.ix_(left, right)], slot[np.ix_(right, left)]]
    normal[np.diag_indices_from(normal)] += 1e-10 * count
    upper = np.zeros((n_vectors, n_vectors))
    upper[left, right] = np.linalg.solve(normal, totals)
    powers, axes = np.linalg.eigh(upper + upper.T)
    # A floor lets the later rounds revive a direction that this solve made negative.
    lengths = np.sqrt(np.maximum(powers[-n_components:], 1e-6))
    return np.asarray(axes[:, -n_components:] * lengths)


def _polar(matrices: Array) -> tuple[Array, Array]:
    """Return the nearest orthogonal matrices, and the singular values."""
    if matrices.shape[1] == 2:
        return _polar_2d(matrices)
    squares, axes = np.linalg.eigh(matrices.mT @ matrices)
    stretches = np.sqrt(np.maximum(squares, 1e-18))
    return matrices @ (axes / stretches[:, None]) @ axes.mT, stretches


def _polar_2d(matrices: Array) -> tuple[Array, Array]:
    """A 2 x 2 matrix is a scaled rotation plus a scaled reflection; the larger part is nearest."""
    a, b, c, d = matrices.reshape(-1, 4).T
    turn, mirror = np.hypot(a + d, b - c), np.hypot(a - d, b + c)
    sign = np.where(turn >= mirror, 1.0, -1.0)
    larger, smaller = np.maximum(turn, mirror), np.minimum(turn, mirror)
    cosine, sine = np.array([a + sign * d, b - sign * c]) / np.maximum(larger, 1e-300)
    nearest = np.stack([cosine, sine, -sign * sine, sign * cosine], axis=1).reshape(-1, 2, 2)
    return nearest, np.stack([larger + smaller, larger - smaller], axis=1) / 2
