"""From a sample of raw rows to the points on which landmarks are found and layouts validation."""

from dataclasses import dataclass

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.quality import (
    VALIDATION_ROWS,
    neighbor_ranks,
    trustworthiness,
    validation_neighbors,
)
from dmelm.kernels.neighbors import find_copies, signatures
from dmelm.kernels.projection import Projection, centring, fit_projection, principal_axes
from dmelm.kernels.randomness import generator
from dmelm.kernels.sample import Sample


@dataclass(frozen=True)
class Prepared:
    """The sample's distinct rows, projected and shuffled, so that any prefix is a sample too.

    `leftovers` are the squared lengths that they lost in projection.
    `ranks` orders the neighbours of the first rows by their distances before projection.
    """

    projection: Projection
    points: Array
    leftovers: Array
    ranks: Array
    pca_trustworthiness: float

    @property
    def validation(self) -> Array:
        """The rows on which every candidate is validation."""
        return self.points[: len(self.ranks)]

    def trustworthiness(self, coordinates: Array) -> float:
        """The trustworthiness of coordinates for the validation rows."""
        return trustworthiness(self.ranks, coordinates, validation_neighbors(len(self.ranks)))


def prepare(
    sample: Sample, *, n_components: int, standardize: bool, project: bool, seed: int
) -> Prepared:
    rows = sample.rows
    centred = centring(rows, standardize)
    projection = fit_projection(rows, centred, n_components, seed) if project else centred
    points = projection(rows)
    order = generator(seed, "shuffle").permutation(find_copies(signatures(points)).originals)
    validation = rows[order[:VALIDATION_ROWS]]
    ranks = neighbor_ranks(centred(validation))
    axes = projection.axes
    if axes is None:
        axes = principal_axes(rows, centred, n_components, seed)[1]
    by_pca = centred(validation) @ axes[:, :n_components]
    baseline = (
        trustworthiness(ranks, by_pca, validation_neighbors(len(ranks))) if len(ranks) > 1 else 1
    )
    return Prepared(
        projection, points[order], projection.leftovers(rows, points)[order], ranks, baseline
    )
