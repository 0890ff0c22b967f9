"""The intrinsic dimension, from the shapes of patches at several scales."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csgraph

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.patches import patch_graph
from dmelm.kernels.neighbors import nearest, neighborhoods
from dmelm.kernels.regions import k_means
from dmelm.kernels.threads import ONE_THREAD, Threads

# The rows in a patch, and the patches whose spectra are averaged at each scale.
PATCH_SIZE = 25
MAX_PATCHES = 200
# The centres of an extra, coarse scale, which rises above noise that hides a curve from the others.
COARSE_COUNT = 70
# A cliff is a fall by this factor, after components that hold at least this share.
CLIFF, CLIFF_SHARE = 4.0, 0.8
LIKELIHOOD_NEIGHBORS = 5
# Two neighbours follow a curve that passes near itself, and four cross the gaps of an uneven one.
CHAIN_NEIGHBORS = (2, 4)
CHAIN_ROWS, CHAIN_HOPS = 2500, 12


@dataclass(frozen=True)
class Dimension:
    """The estimate, the rule that gave it, and the evidence.

    `spectra` has, for each of `landmark_counts`, the mean share of a patch's variance that each
    of its principal components holds.
    """

    estimate: int
    rule: str
    landmark_counts: tuple[int, ...]
    spectra: tuple[Array, ...]

    @property
    def is_clear(self) -> bool:
        """Whether the patches show it plainly, as those of a smooth sheet or curve do."""
        return self.rule != "likelihood"


def estimate_dimension(points: Array, *landmark_sets: Landmarks) -> Dimension:
    """Return the intrinsic dimension, from sets of landmarks that go from fine to coarse."""
    scales = [scale.points for scale in landmark_sets]
    if len(scales[-1]) >= 2 * COARSE_COUNT:
        scales.append(k_means(points[: 60 * COARSE_COUNT], scales[-1][:COARSE_COUNT]))
    return dimension_at(points, [scale[:20_000] for scale in scales])


def dimension_at(points: Array, scales: list[Array], threads: Threads = ONE_THREAD) -> Dimension:
    """Return the intrinsic dimension of `points`, from summaries of them at these `scales`."""
    spectra = tuple(threads.map(_mean_spectrum, scales))
    counts = tuple(map(len, scales))
    # Fine patches see noise and coarse ones curvature; a cliff shows a scale between the two.
    for spectrum in spectra:
        if cliff := _cliff(spectrum):
            return Dimension(cliff, "cliff", counts, spectra)
    # Images along a path bend at every scale, so only their neighbour graph shows the path.
    if any(threads.map(partial(_is_chain, scales[0][:CHAIN_ROWS]), CHAIN_NEIGHBORS)):
        return Dimension(1, "chain", counts, spectra)
    return Dimension(_maximum_likelihood(points), "likelihood", counts, spectra)


def _maximum_likelihood(points: Array) -> int:
    """Return the estimate of Levina and Bickel (2004), as MacKay and Ghahramani average it.

    It rests on how distances to the nearest few rows grow, so curvature hardly enters.
    """
    distances = nearest(points[:1000], points[:10_000], LIKELIHOOD_NEIGHBORS + 1).distances[:, 1:]
    distances = np.maximum(distances, 1e-12 * distances.max())
    growth = np.log(distances[:, -1:] / distances[:, :-1]).mean()
    return int(np.clip(round(1 / max(growth, 1e-9)), 1, min(points.shape[1], len(points) - 1)))


def _mean_spectrum(points: Array) -> Array:
    size = min(PATCH_SIZE, max(len(points) // 4, 4))
    patches = points[nearest(points[:: -(-len(points) // MAX_PATCHES)], points, size).positions]
    patches -= patches.mean(axis=1, keepdims=True)
    variances = np.linalg.svd(patches, compute_uv=False)[:, : patches.shape[1] - 1] ** 2
    return np.asarray((variances / variances.sum(axis=1, keepdims=True)).mean(axis=0))


def _cliff(spectrum: Array) -> int:
    """Return how many components come before the spectrum's steepest cliff, or 0 for none."""
    # The last few components of any small patch fall steeply.
    head = np.maximum(spectrum[: 2 * PATCH_SIZE // 3], 1e-4)
    falls = np.where(np.cumsum(head)[:-1] >= CLIFF_SHARE, head[:-1] / head[1:], 0)
    return int(falls.argmax()) + 1 if falls.max(initial=0) >= CLIFF else 0


def _is_chain(points: Array, n_neighbors: int) -> bool:
    """Return whether each further hop reaches only a few more rows, as it does along a curve."""
    graph = patch_graph(neighborhoods(points, n_neighbors).positions)
    starts = np.arange(0, len(points), -(-len(points) // 50))
    hops = csgraph.dijkstra(
        graph, directed=False, indices=starts, unweighted=True, limit=CHAIN_HOPS
    )
    goes_on = (hops == CHAIN_HOPS).any(axis=1)
    is_narrow = np.isfinite(hops).sum(axis=1) <= 1.5 * n_neighbors * CHAIN_HOPS
    return bool(np.mean(goes_on & is_narrow) > 0.5)
