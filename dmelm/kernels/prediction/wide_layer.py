"""The first layer for wide, mostly zero rows such as word counts: a few dense features of each."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.prediction.targets import Labels, Values

# A network cannot link more columns than this directly to its readout, and so many mostly zero
# columns are words, genes or labels, whose effects are mainly linear.
MAX_NARROW_COLUMNS = 1024
MAX_NONZERO_SHARE = 0.25
# Dense rows are made sparse in tiles of this many values.
CONVERTED_VALUES = 2**22


def is_wide(n_columns: int, entries_per_row: float) -> bool:
    """Return whether rows with this many non-zeros on average need a `WideLayer`."""
    return n_columns > MAX_NARROW_COLUMNS and entries_per_row <= MAX_NONZERO_SHARE * n_columns


@dataclass(frozen=True)
class UsedColumns:
    """The sorted `places` of the columns that a layer uses, and what `n_rows` showed of each.

    `counts` are those of the non-zeros.
    """

    places: Array
    counts: Array
    means: Array
    variances: Array
    n_rows: int


@dataclass(frozen=True)
class Components:
    """Principal axes of the columns at `places`, as a matrix with a row for each column."""

    places: Array
    axes: Array


@dataclass(frozen=True)
class LearningState:
    """What later rows need in order to refine a layer.

    A coefficient's precision is the penalty on moving it, and the intercept's comes last. A new
    column's starts at `ridge`, if its values are of about the size `unit`.
    """

    precisions: Array
    ridge: float
    unit: float


@dataclass(frozen=True)
class WideLayer:
    """Maps rows to a linear score for each target, and then their principal components."""

    n_columns: int
    targets: Values | Labels
    columns: UsedColumns
    coefficients: Array
    intercept: Array
    components: Components
    state: LearningState

    @property
    def width(self) -> int:
        return int(len(self.intercept) + self.components.axes.shape[1])

    def __call__(self, rows: Array) -> Array:
        """Return the features of dense or sparse rows."""
        if sparse.issparse(rows):
            return self._features(sparse.csr_array(rows, dtype=np.float64))
        tiles = list(spans(len(rows), CONVERTED_VALUES // self.n_columns + 1)) or [slice(0)]
        return np.vstack([self(sparse.csr_array(rows[tile].astype(np.float64))) for tile in tiles])

    def beside_components(self, scores: Array, rows: sparse.csr_array) -> Array:
        """Return the features of rows whose scores are given."""
        return np.hstack([scores, rows[:, self.components.places] @ self.components.axes])

    def means(self) -> Array:
        """Return the training mean of each column, which is 0 for one that is not used."""
        return np.bincount(self.columns.places, self.columns.means, self.n_columns)

    def shares(self, feature_shares: Array) -> Array:
        """Return the features' shares, divided among the columns by the variance they add."""
        variances = np.bincount(self.columns.places, self.columns.variances, self.n_columns)
        shares = np.zeros(self.n_columns)
        for places, weights, of_features in zip(
            (self.columns.places, self.components.places),
            (self.coefficients, self.components.axes),
            np.split(feature_shares, [len(self.intercept)]),
            strict=True,
        ):
            parts = variances[places, None] * weights.astype(np.float64) ** 2
            totals = parts.sum(axis=0)
            shares[places] += parts @ (of_features / np.where(totals > 0, totals, np.inf))
        return np.asarray(shares / (shares.sum() or 1.0))

    def _features(self, rows: sparse.csr_array) -> Array:
        used = rows[:, self.columns.places]
        # SciPy would cast all coefficients to float64, where a few rows need a few of them.
        present = np.flatnonzero(np.bincount(used.indices, minlength=1))
        scores = used[:, present] @ self.coefficients[present] + self.intercept
        return self.beside_components(scores, rows)
