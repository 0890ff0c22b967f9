"""Labels that guide a t-SNE layout, where many rows may have none."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, spans

MAX_LABELS = 1000
SPREADING_ROUNDS = 15
LABELS_AT_ONCE = 32
# The pull to the middle of its class on a row one layout radius from it, beside the repulsion's.
CLASS_PULL = 4.0


@dataclass(frozen=True)
class Guide:
    """Each row's class, which is -1 where no label reaches it, and the weight of the classes."""

    classes: Array
    weight: float

    def reordered(self, order: Array) -> "Guide":
        return Guide(self.classes[order], self.weight)

    def weakened(self, pairs: sparse.csr_array) -> sparse.csr_array:
        """Return P with the affinities between classes scaled by ``(1 - weight)^2``."""
        classes = self.classes.astype(np.int16)
        first, second = np.repeat(classes, np.diff(pairs.indptr)), classes[pairs.indices]
        is_across = (first != second) & (np.minimum(first, second) >= 0)
        values = pairs.data.copy()
        values[is_across] *= (1 - self.weight) ** 2 + 1e-6
        values *= pairs.data.sum() / values.sum()
        return sparse.csr_array((values, pairs.indices, pairs.indptr), pairs.shape)

    def pull(self, places: Array) -> Array:
        """Return the gradient of a spring from each row to the middle of its class."""
        slots, forces = self.classes + 1, np.empty_like(places)
        sizes, spread = np.maximum(np.bincount(slots), 1), 1.0
        for axis, column in enumerate(places.T):
            forces[:, axis] = (column - (np.bincount(slots, column) / sizes)[slots]) * (slots > 0)
            spread += column.var()
        return np.asarray(forces * np.float32(CLASS_PULL * self.weight / (len(places) * spread)))


def spread_labels(pairs: sparse.csr_array, labels: Array) -> Array:
    """Return a class for each row, by label propagation (Zhu and Ghahramani, 2002) from `labels`.

    Both count from 0, with -1 for none. `pairs` is the symmetric P.
    """
    n_labels, is_known = int(labels.max()) + 1, labels >= 0
    if n_labels > MAX_LABELS:
        raise InputError(f"{n_labels:,} labels cannot guide a layout; the limit is {MAX_LABELS:,}")
    walk = sparse.diags_array(~is_known / pairs.sum(axis=1), dtype=np.float32) @ pairs
    classes, best = labels.copy(), is_known.astype(np.float32)
    for span in () if is_known.all() else spans(n_labels, LABELS_AT_ONCE):
        scores = seeds = (labels[:, None] == np.arange(span.start, span.stop)).astype(np.float32)
        for _ in range(SPREADING_ROUNDS):
            scores = walk @ scores + seeds
        is_better = scores.max(axis=1) > best
        classes[is_better] = span.start + scores[is_better].argmax(axis=1)
        best[is_better] = scores[is_better].max(axis=1)
    return classes
