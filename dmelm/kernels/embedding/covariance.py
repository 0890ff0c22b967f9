"""The covariance of all rows, or its product with a basis, from sums that add over blocks."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import squareform

from dmelm.kernels.arrays import Array, dense, tiles
from dmelm.kernels.embedding.outliers import NO_OUTLIERS, OutlierLimit, Outliers
from dmelm.kernels.embedding.quality import MAX_SPARSE_DENSITY
from dmelm.kernels.embedding.variable_columns import sums_and_squares
from dmelm.kernels.projection import Projection

# Tall enough that adding up each tile's product costs little beside forming it.
TILE_ROWS = 1024
# Sums differ in their last digits with the blocks, and t-SNE magnifies any difference. So they are
# rounded: a column's mean and variance to the first step, and a matrix to the second times its
# size. That leaves about one chance in a thousand that some entry lies too near a boundary. The
# square root keeps the boundaries away from the fractions that integer data gives.
COLUMN_STEP, STEP_PER_ENTRY = math.sqrt(3) * 2.0**-20, math.sqrt(3) * 2.0**-42


@dataclass(frozen=True)
class Measuring:
    """How a pass measures the rows: which it leaves out, and what it multiplies them by.

    `centred` has no scale and no axes. Its mean is a guess, which keeps the sums from cancelling.
    The products are those of `columns`, or of all columns. With a `basis` of shape (columns, k),
    they are the covariance times that basis.
    """

    centred: Projection
    limit: OutlierLimit | None
    columns: Array | None
    basis: Array | None

    @property
    def chosen(self) -> Any:
        """The index of the columns that take part."""
        return slice(None) if self.columns is None else self.columns


@dataclass(frozen=True)
class Products:
    """Sums about the guessed mean: (2, all columns) of values and squares, and `cross` products.

    With no basis, `cross` holds only the products above the diagonal, as SciPy's `squareform` does.
    """

    n_rows: int
    sums: Array
    cross: Array
    outliers: Outliers

    def __add__(self, later: "Products") -> "Products":
        return Products(
            self.n_rows + later.n_rows,
            self.sums + later.sums,
            self.cross + later.cross,
            self.outliers + later.outliers,
        )


@dataclass(frozen=True)
class Covariance:
    """The centring of all rows, and the chosen columns' `variances` and `matrix` after it.

    The matrix is the covariance, or else its product with `basis`. Each entry is rounded to about
    `step` times its own scale.
    """

    centred: Projection
    variances: Array
    matrix: Array
    basis: Array | None
    step: float


def block_products(start: int, block: Any, measuring: Measuring) -> Products:
    """Return the sums of a dense or sparse block, whose first row is row `start`."""
    centred, outliers = measuring.centred, NO_OUTLIERS
    if centred.balance is not None:
        block, centred = centred.balance(dense(block)), replace(centred, balance=None)
    if measuring.limit:
        outliers = measuring.limit.find(block, start + np.arange(block.shape[0]))
    if len(outliers.positions):
        block = block[np.delete(np.arange(block.shape[0]), outliers.positions - start)]
    summing = _sparse_products if sparse.issparse(block) else _dense_products
    sums, cross = summing(block, centred, measuring)
    if measuring.basis is None:
        cross = squareform(cross, checks=False)
    return Products(block.shape[0], sums, cross, outliers)


def _dense_products(block: Array, centred: Projection, measuring: Measuring) -> tuple[Array, Array]:
    basis, width = measuring.basis, len(centred.mean[measuring.chosen])
    sums = np.zeros((2, block.shape[1]))
    cross = np.zeros((width, width if basis is None else basis.shape[1]))
    for span in tiles(block.shape[0], block.shape[1], min_rows=TILE_ROWS):
        tile = centred.uncentred(block[span]) - centred.mean
        sums += tile.sum(axis=0), np.einsum("ij,ij->j", tile, tile)
        tile = tile[:, measuring.chosen]
        cross += tile.T @ (tile if basis is None else tile @ basis)
    return sums, cross


def _sparse_products(block: Any, centred: Projection, measuring: Measuring) -> tuple[Array, Array]:
    block, mean, n_rows = centred.uncentred(block), centred.mean, block.shape[0]
    totals, squares = sums_and_squares(block)
    sums = np.array([totals - n_rows * mean, squares - mean * (2 * totals - n_rows * mean)])
    # Less than this is the rounding of a constant column.
    sums[:, sums[1] <= 1e-12 * squares] = 0

    block = block if measuring.columns is None else block[:, measuring.columns]
    mean, totals = mean[measuring.chosen], totals[measuring.chosen]
    if measuring.basis is not None:
        scores = block @ measuring.basis - mean @ measuring.basis
        return sums, block.T @ scores - np.outer(mean, scores.sum(axis=0))
    if block.nnz <= MAX_SPARSE_DENSITY * math.prod(block.shape):
        cross = dense(block.T @ block)
        cross -= np.column_stack([totals, mean]) @ np.vstack([mean, totals - n_rows * mean])
        return sums, cross
    parts = tiles(block.shape[0], block.shape[1], min_rows=2 * TILE_ROWS)
    return sums, reduce(iadd, (_centred_square(dense(block[span]), mean) for span in parts))


def _centred_square(tile: Array, mean: Array) -> Array:
    tile -= mean
    return np.asarray(tile.T @ tile)


def covariance_of(products: Products, measuring: Measuring, standardize: bool) -> Covariance:
    """Return the covariance from the sums over all rows, the same however those were cut."""
    offsets, squares = products.sums / products.n_rows
    mean, variances = measuring.centred.mean + offsets, squares - offsets**2
    # Less than this is the rounding of a constant column.
    variances[variances <= np.maximum(1e-12 * squares, 1e-24 * mean**2)] = 0
    variances = _rounded(variances, COLUMN_STEP, variances)
    deviations = np.sqrt(variances)
    mean = np.where(deviations > 0, _rounded(mean, COLUMN_STEP, deviations), mean)
    scale = np.where(deviations > 0, deviations, 1.0) if standardize else None

    basis, matrix = measuring.basis, products.cross / products.n_rows
    if basis is None:
        matrix = squareform(matrix)
        np.fill_diagonal(matrix, squares[measuring.chosen])
    offsets, deviations = offsets[measuring.chosen], deviations[measuring.chosen]
    matrix -= np.outer(offsets, offsets if basis is None else offsets @ basis)
    spreads = deviations if basis is None else np.sqrt(np.abs(basis * matrix).sum(axis=0))
    step = STEP_PER_ENTRY * matrix.size
    matrix = _rounded(matrix, step, deviations[:, None], spreads)
    if scale is not None:
        divisors = scale[measuring.chosen]
        matrix /= divisors[:, None]
        if basis is None:
            matrix /= divisors
        else:
            basis = basis * divisors[:, None]
        deviations = deviations / divisors
    centred = replace(measuring.centred, mean=mean, scale=scale)
    return Covariance(centred, deviations**2, matrix, basis, step)


def _rounded(values: Array, step: float, *scales: Array) -> Array:
    """Return the values rounded to `step` times the product of `scales`, or 0 where that is 0."""
    steps = np.array(step)
    for scale in scales:
        # A power of two near the scale does not depend on the scale's own last digits.
        steps = steps * np.where(scale > 0, np.ldexp(0.5, np.frexp(math.sqrt(2) * scale)[1]), 0)
    rounded = np.divide(values, steps, out=np.zeros_like(values), where=steps > 0)
    np.rint(rounded, out=rounded)
    rounded *= steps
    # Adding zero turns -0.0 into 0.0.
    rounded += 0.0
    return np.asarray(rounded)
