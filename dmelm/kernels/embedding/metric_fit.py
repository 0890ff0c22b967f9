"""The linear map from eigenvectors to coordinates that keeps local distances best."""

import numpy as np
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.patches import Patches, patch_graph

# Bounds on the alternating rounds, and the Gauss-Newton steps that come first on a long sheet.
MAX_ROUNDS, NEWTON_STEPS = 20, 5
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


def transported_frames(patches: Patches, points: Array) -> Array:
    """Return for each patch of `jacobians` the (m, m) rotation from its tangents to shared axes.

    The axes are carried from patch to patch by parallel transport, along a spanning tree.
    """
    centres = patches.members[:, 0]
    tangents = jacobians(patches, points, most=len(centres))
    graph = patch_graph(patches.members)[centres][:, centres]
    parents = np.maximum(csgraph.breadth_first_order(graph, 0, directed=False)[1], 0)
    frames = _polar(tangents @ tangents[parents].mT)[0]
    # Each round doubles the length of the path that a frame covers.
    while parents.any():
        frames, parents = frames @ frames[parents], parents[parents]
    return frames[:: -(-len(centres) // MAX_PATCHES)]


def fit_metric(slopes: Array, frames: Array | None = None) -> tuple[Array, float]:
    """Return the (q, m) map A that brings each ``J @ A`` nearest a rotation, and the distortion.

    With many eigenvectors a folded map keeps distances too, and a start from `frames` avoids it.
    """
    count, n_components, n_vectors = slopes.shape
    # Whitening keeps the fit well conditioned when one coordinate is far shorter than another.
    flat = slopes.reshape(-1, n_vectors)
    powers, axes = np.linalg.eigh(flat.T @ flat / count)
    whitening = axes / np.sqrt(np.where(powers > 1e-14 * powers[-1], powers, np.inf))
    flat = flat @ whitening
    if frames is None:
        mapping = _factor_of_metric(flat.reshape(slopes.shape))
    else:
        mapping = _straightened(flat.reshape(slopes.shape), frames)
    error = np.inf
    for _ in range(MAX_ROUNDS):
        rotations, stretches = _polar((flat @ mapping).reshape(count, n_components, n_components))
        previous, error = error, float(np.sqrt(np.mean((stretches - 1) ** 2)))
        if error > previous * (1 - 1e-3):
            break
        # The columns of `flat` are orthogonal, so least squares is one product.
        mapping = flat.T @ rotations.reshape(-1, n_components) / count
    return whitening @ mapping, error


def _straightened(slopes: Array, frames: Array) -> Array:
    """Return the map of least strain, by Gauss-Newton steps from the one that fits `frames`.

    Rounds that hold the rotations fixed would take thousands to unbend a long strip.
    """
    count, n_components, n_vectors = slopes.shape
    mapping = np.einsum("naq,nac->qc", slopes, frames) / count
    identities = np.tile(np.eye(n_components).ravel(), count)
    for _ in range(NEWTON_STEPS):
        turned = np.einsum("naq,nbc->nabqc", slopes, _polar(slopes @ mapping)[0])
        strains = (turned + turned.swapaxes(1, 2)).reshape(len(identities), -1) / 2
        # Turning the whole picture strains nothing, so that part of the step is left out.
        step = np.linalg.lstsq(strains, identities - strains @ mapping.ravel(), 1e-8)[0]
        mapping += step.reshape(n_vectors, n_components)
    return np.asarray(mapping)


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
    """Return `_polar` of 2 x 2 matrices, in closed form.

    Each is a scaled rotation plus a scaled reflection, and the larger part is the nearest.
    """
    a, b, c, d = matrices.reshape(-1, 4).T
    turn, mirror = np.hypot(a + d, b - c), np.hypot(a - d, b + c)
    sign = np.where(turn >= mirror, 1.0, -1.0)
    larger, smaller = np.maximum(turn, mirror), np.minimum(turn, mirror)
    cosine, sine = np.array([a + sign * d, b - sign * c]) / np.maximum(larger, 1e-300)
    nearest = np.stack([cosine, sine, -sign * sine, sign * cosine], axis=1).reshape(-1, 2, 2)
    return nearest, np.stack([larger + smaller, larger - smaller], axis=1) / 2
