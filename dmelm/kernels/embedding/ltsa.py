"""Local tangent space alignment, from patches to eigenvectors."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.components import OUTLIER, arrange, graph_shape, label_components
from dmelm.kernels.embedding.eigensolver import Eigenpairs, bottom_eigenpairs
from dmelm.kernels.embedding.patches import Patches, alignment_matrix, patch_counts


@dataclass(frozen=True)
class Component:
    """A rigid part of the rows, aligned on its own. Its patches may hold a few other rows too."""

    positions: Array
    patches: Patches
    eigenpairs: Eigenpairs

    @property
    def vectors(self) -> Array:
        """The eigenvectors' entries at `positions`."""
        return np.asarray(self.eigenpairs.vectors[self.patches.members[:, 0]])


def align(
    patches: Patches, n_vectors: int, *, balanced: bool, seed: int, memory: float
) -> tuple[Array, list[Component]]:
    """Return each row's component number, and the components with `n_vectors` eigenvectors."""
    labels = label_components(patches)
    components = []
    for label in range(labels.max() + 1):
        positions = np.flatnonzero(labels == label)
        local = patches.within(positions)
        counts = patch_counts(local)
        masses = counts if balanced else np.ones_like(counts)
        shape, order = graph_shape(local.members)
        # In this order the factorisation's updates stay in cache.
        phi = alignment_matrix(local)[order][:, order]
        count = min(n_vectors, len(masses) - 1)
        solved = bottom_eigenpairs(phi, masses[order], count, shape, seed, memory)
        vectors = solved.vectors[np.argsort(order)]
        components.append(
            Component(positions, local, Eigenpairs(solved.values, vectors, solved.residuals))
        )
    return labels, components


def unit_coordinates(component: Component, n_components: int) -> Array:
    """Return the paper's coordinates: the first eigenvectors, standardised."""
    vectors = component.vectors[:, :n_components]
    return with_fixed_signs((vectors - vectors.mean(axis=0)) / vectors.std(axis=0))


def on_principal_axes(coordinates: Array) -> Array:
    """Return the coordinates centred and turned so that the widest direction is first."""
    centred = coordinates - coordinates.mean(axis=0)
    return with_fixed_signs(centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1])


def with_fixed_signs(coordinates: Array) -> Array:
    """Flip each centred column so that its first clearly non-zero value is positive."""
    is_clear = np.abs(coordinates) >= 0.5 * coordinates.std(axis=0)
    leading = coordinates[is_clear.argmax(axis=0), np.arange(coordinates.shape[1])]
    return np.asarray(coordinates * np.where(leading < 0, -1, 1))


def assemble(patches: Patches, labels: Array, by_component: list[Array]) -> Array:
    """Return centred coordinates: components side by side, and outliers at their neighbours."""
    coordinates = np.zeros((len(labels), by_component[0].shape[1]))
    for label, values in enumerate(by_component):
        coordinates[labels == label] = values
    coordinates = arrange(coordinates, labels)
    is_placed = labels != OUTLIER
    while True:
        reachable = np.flatnonzero(~is_placed)
        reachable = reachable[is_placed[patches.members[reachable]].any(axis=1)]
        if len(reachable) == 0:
            break
        members = patches.members[reachable]
        firsts = members[np.arange(len(members)), is_placed[members].argmax(axis=1)]
        coordinates[reachable], is_placed[reachable] = coordinates[firsts], True
    return np.asarray(coordinates - coordinates.mean(axis=0))
