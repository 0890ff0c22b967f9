"""The principal axes of an embedding's input: what a sample settles, and what all rows then give.

Up to `MAX_COVARIANCE_COLUMNS` columns, one pass gives the covariance matrix. Past that, each pass
is a step of randomised subspace iteration (Halko, Martinsson and Tropp, 2011).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.balance import Balance
from dmelm.kernels.embedding.balancing import fit_balance
from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.kernels.embedding.covariance import (
    Covariance,
    Measuring,
    Products,
    block_products,
    covariance_of,
)
from dmelm.kernels.embedding.outliers import (
    NO_OUTLIERS,
    OutlierLimit,
    Outliers,
    fit_outlier_limit,
)
from dmelm.kernels.embedding.variable_columns import ColumnSums, variable_columns
from dmelm.kernels.projection import (
    Projection,
    centring,
    n_above_noise,
    principal_axes,
    with_fixed_signs,
)
from dmelm.kernels.randomness import generator
from dmelm.kernels.sample import Sample

# Such a matrix takes 32 MB, and forming it costs no more than the passes that would replace it.
MAX_COVARIANCE_COLUMNS = 2048
# Steps of subspace iteration on the sample, which spare passes over all rows.
SAMPLE_STEPS = 2


@dataclass(frozen=True)
class AxesSettings:
    """How rows are scaled, and the most axes that are wanted.

    With `standardize` None, the `columns` of a table are balanced if their units differ.
    """

    count: int
    standardize: bool | None
    cosine: bool
    columns: Sequence[FeatureGroup] | None
    max_features: int | None
    seed: int


@dataclass(frozen=True)
class PrincipalAxes:
    """A projection on all axes that were found, with their `variances`, largest first.

    The first `n_signal` stand above a tail of noise. The `outliers` took no part.
    """

    projection: Projection
    variances: Array
    n_signal: int
    outliers: Outliers

    def truncated(self, least: int, denoise: bool) -> Projection:
        """Return the projection without axes of no variance or of noise, but with `least` axes."""
        if self.projection.axes is None:
            return self.projection
        kept = max(self.n_signal if denoise else int(np.count_nonzero(self.variances)), least)
        return replace(self.projection, axes=np.ascontiguousarray(self.projection.axes[:, :kept]))


def axes_of_sample(sample: Sample, settings: AxesSettings, project: bool) -> PrincipalAxes:
    """Return the axes of rows that lose no column, which only turn them. Or with none, centre."""
    rows, balance, _, outliers = _without_outliers(sample, settings)
    centred = centring(rows, bool(settings.standardize), settings.cosine, balance)
    if not project:
        return PrincipalAxes(centred, np.empty(0), 0, outliers)
    variances, axes = principal_axes(rows, centred, settings.count, settings.seed)
    total = float(variances.sum())
    variances[variances <= 1e-12 * variances[0]] = 0
    n_signal = n_above_noise(variances[variances > 0], total, *rows.shape)
    return PrincipalAxes(replace(centred, axes=axes), variances, n_signal, outliers)


def first_measuring(sample: Sample, sums: ColumnSums | None, settings: AxesSettings) -> Measuring:
    """Return how the first pass measures all rows. With their `sums`, it may leave columns out."""
    rows, balance, limit, _ = _without_outliers(sample, settings)
    centred = centring(rows, False, settings.cosine, balance)
    columns = None
    if sums is not None and (balance is None or settings.max_features):
        weights = 1.0 if balance is None else (balance.weights / balance.spreads) ** 2
        columns = variable_columns(sums, rows, settings.max_features, weights)
    width = rows.shape[1] if columns is None else len(columns)
    if width <= max(MAX_COVARIANCE_COLUMNS, 2 * settings.count):
        # With too few columns that vary, a layout needs constant ones too.
        if columns is not None and width < min(settings.count, settings.max_features or np.inf):
            spare = np.setdiff1d(np.arange(rows.shape[1]), columns)
            wanted = min(settings.count, settings.max_features or settings.count)
            columns = np.union1d(columns, spare[: wanted - width])
        return Measuring(centred, limit, columns, None)
    start = generator(settings.seed, "axes").standard_normal((width, 2 * settings.count))
    measuring = Measuring(centred, None, columns, start)
    for _ in range(SAMPLE_STEPS):
        products = block_products(0, rows, measuring)
        measuring = next_measuring(products, measuring, settings)[0]
    assert measuring.basis is not None
    # A little of the random start stays, for directions in which the sample does not vary.
    basis = measuring.basis + 0.1 * start * np.sqrt(np.mean(measuring.basis**2))
    return replace(measuring, limit=limit, basis=basis)


def next_measuring(
    products: Products, measuring: Measuring, settings: AxesSettings
) -> tuple[Measuring, float]:
    """Return the next step of subspace iteration, and the variance that this one's axes hold."""
    covariance = covariance_of(products, measuring, bool(settings.standardize))
    variances, axes = _from_sketch(covariance)
    scale = covariance.centred.scale
    basis = axes if scale is None else axes / scale[measuring.chosen, None]
    return replace(measuring, basis=basis), float(variances[: settings.count].sum())


def axes_of_all_rows(
    products: Products, measuring: Measuring, settings: AxesSettings
) -> PrincipalAxes:
    """Return the axes from the sums of the last pass."""
    covariance = covariance_of(products, measuring, bool(settings.standardize))
    width = len(covariance.variances)
    count = min(settings.count, width)
    if covariance.basis is None:
        variances, axes = linalg.eigh(covariance.matrix, subset_by_index=(width - count, width - 1))
        variances, axes = variances[::-1], axes[:, ::-1]
        # What the rounding of the matrix can add along each axis.
        floors = 2 * covariance.step * np.sqrt(width) * (covariance.variances @ axes**2)
    else:
        variances, axes = (part[..., :count] for part in _from_sketch(covariance))
        floors = covariance.step * variances[0]
    is_real = np.minimum.accumulate(variances > np.maximum(floors, 1e-12 * variances[0]))
    total = float(covariance.variances.sum())
    return PrincipalAxes(
        replace(covariance.centred, axes=with_fixed_signs(axes), columns=measuring.columns),
        np.where(is_real, variances, 0),
        n_above_noise(variances[is_real], total, products.n_rows, width),
        products.outliers,
    )


def _from_sketch(covariance: Covariance) -> tuple[Array, Array]:
    """Return the variances and axes of Nyström's approximation from one product with a basis."""
    assert covariance.basis is not None
    inner = covariance.basis.T @ covariance.matrix
    values, vectors = np.linalg.eigh((inner + inner.T) / 2)
    values = np.maximum(values, max(covariance.step * values[-1], np.finfo(float).tiny))
    axes, roots, _ = np.linalg.svd(covariance.matrix @ (vectors / np.sqrt(values)), False)
    return roots**2, axes


def _without_outliers(
    sample: Sample, settings: AxesSettings
) -> tuple[Any, Balance | None, OutlierLimit | None, Outliers]:
    """Return the sample's usual rows, its balance, the limit for outliers, and those beyond it."""
    rows, balance = sample.rows, None
    # A row of length 1 is never far out.
    if settings.cosine:
        return rows, None, None, NO_OUTLIERS
    if settings.standardize is None and settings.columns:
        balance = fit_balance(rows, settings.columns)
    measured = rows if balance is None else balance(dense(rows))
    limit = fit_outlier_limit(measured, bool(settings.standardize))
    outliers = limit.find(measured, sample.positions) if limit else NO_OUTLIERS
    if len(outliers.positions):
        rows = rows[np.flatnonzero(~np.isin(sample.positions, outliers.positions))]
    return rows, balance, limit, outliers
