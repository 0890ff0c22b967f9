"""The settings of an embedding, and the checks that need only the input's shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from dmelm.errors import InputError
from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.kernels.embedding.limits import MAX_COMPONENTS, check_sizes
from dmelm.model.earlier import EarlierMap

USUAL_SAMPLE_ROWS = 40_000
MIN_SAMPLE_ROWS = 2500
# One task holds the sample, so wide rows get fewer of them.
USUAL_SAMPLE_VALUES = 25_000_000
MAX_SAMPLE_VALUES = 2**29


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
    row_values, n_components = values_per_row or n_columns, spec.n_components or 1
    if spec.every_row:
        size, row_values, advice = n_rows, n_columns, 'leave n_landmarks at "auto"'
    else:
        usual = min(USUAL_SAMPLE_ROWS, max(USUAL_SAMPLE_VALUES // row_values, MIN_SAMPLE_ROWS))
        wanted = spec.sample_size or max(usual, 4 * (spec.n_landmarks or 0))
        size, advice = min(wanted, n_rows), "lower sample_size"
    check_sizes(size, n_columns, n_components, spec.n_neighbors)
    if spec.n_landmarks is not None:
        check_sizes(spec.n_landmarks, n_columns, n_components, spec.n_neighbors, "landmarks")
    if size * row_values > MAX_SAMPLE_VALUES:
        raise InputError(
            f"one task would hold {size:,} rows of {n_columns:,} columns, and the limit at this "
            f"width is {MAX_SAMPLE_VALUES // n_columns:,} rows; {advice}"
        )
    return size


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
