"""The settings of an embedding, and the checks that need only the input's shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from dmelm.errors import InputError
from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.kernels.embedding.limits import MAX_COMPONENTS, check_sizes
from dmelm.kernels.embedding.variable_columns import MIN_COLUMNS_TO_CHOOSE
from dmelm.kernels.projection import most_components
from dmelm.model.earlier import EarlierMap

USUAL_SAMPLE_ROWS = 40_000
# One task holds the sample. If that is more values than these, only a few of its rows are held
# whole, and the others as their principal components.
MAX_WHOLE_VALUES, WHOLE_ROWS = 25_000_000, 2500
MAX_SAMPLE_VALUES = 2**29
MAX_PRINCIPAL = 500


@dataclass(frozen=True)
class ManifoldSpec:
    """The checked parameters of a `ManifoldELM`. None leaves a setting to be chosen.

    `every_row` makes all rows landmarks, with no projection. `columns` describes the features of
    a table. `clusters` may be "auto", to find them only where the data is clustered.
    """

    n_components: int | None = 2
    n_neighbors: int | None = None
    n_landmarks: int | None = None
    every_row: bool = False
    max_landmarks: int = 250_000
    sample_size: int | None = None
    max_features: int | None = None
    n_principal: int | None = None
    standardize: bool | None = False
    cosine: bool = False
    layout: str | None = None
    metric_fit: bool = True
    label_weight: float = 0.0
    n_members: int = 4
    n_hidden: int | None = None
    manifold_penalty: float | None = None
    dtype: str = "float64"
    seed: int = 0
    columns: tuple[FeatureGroup, ...] | None = None
    init: EarlierMap | None = None
    clusters: bool | str = False

    def most_axes(self, n_components: int | None = None) -> int:
        """Return how many principal components the projection may keep."""
        wanted = self.n_principal or most_components(n_components or self.n_components or 1)
        return min(wanted, self.max_features or wanted)

    def reduces(self, n_columns: int) -> bool:
        """Return whether rows of this width have more columns than the projection may keep."""
        return not self.every_row and n_columns > self.most_axes()

    def may_choose_columns(self, n_columns: int) -> bool:
        """Return whether the principal axes may leave some columns out."""
        return self.reduces(n_columns) and n_columns > (self.max_features or MIN_COLUMNS_TO_CHOOSE)


class LayoutTraits(Protocol):
    """What the checks and the plan know of a layout.

    Attributes
    ----------
    keeps_distances
        If false, it is for clusters: it must score clearly higher to be chosen, and takes labels.
    unrolls_long_sheets
        Whether it is worth trying on landmarks that are finer than the sample.
    """

    name: str
    keeps_distances: bool = True
    unrolls_long_sheets: bool = False
    max_components: int = MAX_COMPONENTS
    max_landmarks: float = 20_000


def sample_size(
    n_rows: int, n_columns: int, spec: ManifoldSpec, values_per_row: int | None = None
) -> int:
    """Return how many rows the fit draws, and refuse sizes that cannot work on this shape.

    `values_per_row` is how many numbers a sparse row takes.
    """
    n_components = spec.n_components or 1
    if spec.every_row:
        size, values_per_row, advice = n_rows, None, 'leave n_landmarks at "auto"'
    else:
        wanted = spec.sample_size or max(USUAL_SAMPLE_ROWS, 4 * (spec.n_landmarks or 0))
        size, advice = min(wanted, n_rows), "lower sample_size"
    check_sizes(size, n_columns, n_components, spec.n_neighbors)
    check_axes(spec, n_components)
    if spec.n_landmarks is not None:
        check_sizes(spec.n_landmarks, n_columns, n_components, spec.n_neighbors, "landmarks")
    whole = (n_whole_rows(size, n_columns, spec), values_per_row or n_columns)
    for count, width in (whole, (size, min(n_columns, spec.most_axes()))):
        if count * width > MAX_SAMPLE_VALUES:
            raise InputError(
                f"one task would hold {count:,} rows of {width:,} columns, and the limit at this "
                f"width is {MAX_SAMPLE_VALUES // width:,} rows; {advice}"
            )
    return size


def n_whole_rows(size: int, n_columns: int, spec: ManifoldSpec) -> int:
    """Return how many rows of a sample are held in all their columns, sparse or dense alike."""
    if spec.reduces(n_columns) and size * n_columns > MAX_WHOLE_VALUES:
        return min(size, WHOLE_ROWS)
    return size


def check_axes(spec: ManifoldSpec, n_components: int) -> None:
    """Refuse limits on the columns or the principal components that a layout cannot meet."""
    for name, value in (("max_features", spec.max_features), ("n_principal", spec.n_principal)):
        if value and spec.every_row:
            raise InputError(
                f'{name}={value} limits the projection, but n_landmarks="all" projects nothing; '
                'leave one of them at "auto"'
            )
        if value and value < n_components:
            raise InputError(
                f"{name}={value} cannot span {n_components} dimensions; use at least {n_components}"
            )
    if (spec.n_principal or 0) > MAX_PRINCIPAL:
        raise InputError(f"n_principal={spec.n_principal:,} is past the limit of {MAX_PRINCIPAL}")


def check_layout(spec: ManifoldSpec, size: int, layouts: Mapping[str, LayoutTraits]) -> None:
    """Refuse settings that the named layout, or the one that labels need, cannot meet."""
    layout = layouts.get(spec.layout or "")
    if spec.label_weight:
        guided = next(other for other in layouts.values() if not other.keeps_distances)
        layout = layout or guided
        if layout.keeps_distances:
            raise InputError(f'labels cannot guide layout="{layout.name}"; use "{guided.name}"')
    if layout is None:
        return
    if (spec.n_components or MAX_COMPONENTS) > layout.max_components:
        raise InputError(
            f'layout="{layout.name}" needs n_components of at most {layout.max_components}'
        )
    n_landmarks = size if spec.every_row else min(spec.n_landmarks or 0, size)
    if n_landmarks > layout.max_landmarks:
        raise InputError(f'layout="{layout.name}" takes at most {layout.max_landmarks:,} landmarks')
