"""An earlier model's map, as the place where a new fit starts and should stay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.kernels.projection import Projection
from dmelm.model.embedding import Embedder, Manifold


@dataclass(frozen=True, eq=False)
class EarlierMap:
    """The earlier `embedder`, and how the new fit's rows become rows that it takes.

    Attributes
    ----------
    names
        The earlier features' names and the new ones', or None if they are matched by position.
    outer
        The projection that made the new fit's rows from the input's, if they are not those.
    """

    embedder: Embedder
    names: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    outer: Projection | None = None

    @property
    def n_components(self) -> int:
        return len(self.embedder.origin)

    def through(self, outer: Projection) -> "EarlierMap":
        """Return the map for a fit whose rows are the points of this projection."""
        return replace(self, outer=outer)

    def check(
        self,
        n_features: int,
        n_components: int | None,
        cosine: bool,
        columns: Sequence[FeatureGroup] | None = None,
    ) -> None:
        """Raise an `InputError` unless a fit of this input with these settings can start here."""
        projection, advice = self.embedder.projection, "or leave init out"
        if n_components not in (None, self.n_components):
            raise InputError(
                f"init is a map in {self.n_components} dimensions, but n_components="
                f"{n_components}; use n_components={self.n_components}, {advice}"
            )
        if cosine != projection.unit_rows:
            metric = "cosine" if projection.unit_rows else "euclidean"
            raise InputError(f'init was fitted with metric="{metric}"; use that metric, {advice}')
        if self.names is None and n_features != len(projection.mean):
            raise InputError(
                f"init was fitted on {len(projection.mean):,} columns, but the input has "
                f"{n_features:,}; give the same columns, {advice}"
            )
        if self.names is not None:
            _check_names(*self.names, columns or ())

    def places(self, projection: Projection, points: Array) -> Array:
        """Return the earlier coordinates of points of the new fit's `projection`."""
        steps = (projection, self.outer, self.embedder.projection)
        if any(step and step.balance for step in steps):
            earlier_points = self._earlier_points(projection, points)
        else:
            # The step is affine, so a few rows of the input's width are enough to find it.
            unit, width = float(np.abs(points).max()) or 1.0, points.shape[1]
            corners = self._earlier_points(projection, unit * np.eye(width + 1, width))
            earlier_points = points @ ((corners[:-1] - corners[-1]) / unit) + corners[-1]
        unchanged = Projection(np.zeros(earlier_points.shape[1]), None, None)
        return replace(self.embedder, projection=unchanged)(earlier_points)

    def _earlier_points(self, projection: Projection, points: Array) -> Array:
        # A restored row lacks what projection dropped, and is short by that much already.
        earlier = replace(self.embedder.projection, unit_rows=False)
        sources = None
        if self.names is not None:
            position_of = {name: position for position, name in enumerate(self.names[1])}
            sources = np.array([position_of.get(name, -1) for name in self.names[0]])
        earlier_points = np.empty((len(points), earlier.width))
        for span in tiles(len(points), len(earlier.mean), min_rows=8):
            rows = projection.restore(points[span])
            rows = rows if self.outer is None else self.outer.restore(rows)
            # No new row has a label that is gone.
            rows = rows if sources is None else np.where(sources >= 0, rows[:, sources], 0)
            earlier_points[span] = earlier(rows)
        return earlier_points


def earlier_map(
    manifold: Manifold,
    earlier_names: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
) -> EarlierMap:
    """Return a fitted model's map. Features are matched by name if both fits have names."""
    if earlier_names is None or names is None:
        return EarlierMap(manifold.input_embedder)
    both = (tuple(map(str, earlier_names)), tuple(map(str, names)))
    return EarlierMap(manifold.input_embedder, both)


def _check_names(
    earlier: Sequence[str], names: Sequence[str], columns: Sequence[FeatureGroup]
) -> None:
    """Refuse any difference between the features, but for labels that came or went."""
    one_hot = tuple(f"{column.name}=" for column in columns if column.kind == "labels")
    shared = tuple(start for start in one_hot if any(name.startswith(start) for name in earlier))
    for here, there, lacking in ((earlier, names, "the input"), (names, earlier, "init")):
        others = set(there)
        missing = [name for name in here if name not in others and not name.startswith(shared)]
        if missing:
            raise InputError(
                f"init must have been fitted on the input's columns, but {lacking} lacks "
                f"{len(missing):,}, such as {missing[0]!r}; give the same columns, or leave "
                "init out"
            )
