"""The input's rows after their projection, which are kept so that later passes can read them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.kept import kept_rows, rows_if_kept
from dmelm.engine.rows import Rows, map_with_starts
from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.projection import Projection, compact_projection
from dmelm.model.embedding import Manifold
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, WorkStore

PROJECTED = Stage("projected")


@dataclass(frozen=True)
class ProjectedRows:
    """The `rows` of a fit, and those of their projections that are kept, by their digests."""

    rows: Rows
    store: WorkStore
    _kept: dict[str, Rows | None] = field(default_factory=dict)

    def under(self, projection: Delayed, always: bool = False) -> tuple[Rows, Delayed]:
        """Return rows, and the projection that makes of them what `projection` makes of the input.

        They are kept `Projection.compact` rows if that halves the columns, or `always`. Otherwise,
        and where there is no room to keep them, they are the input itself.
        """
        runner = self.rows.runner
        width, key = runner.fetch(projection.width, task(digest, projection))
        if key not in self._kept and (always or 2 * width <= self.rows.n_columns):
            compact = _compact_rows(self.rows, runner.persist(projection), key, width)
            self._kept[key] = kept_rows(compact, self.store, PROJECTED)
        if (kept := self._kept.get(key)) is None:
            return self.rows, projection
        return kept, shared(compact_projection(width))


def on_kept_rows(manifold: Manifold, rows: Rows, store: WorkStore) -> tuple[Manifold, Rows]:
    """Return the rows that the model's fit kept, and the model changed to take those.

    If it kept none, or not all of `rows`, both are returned as they are.
    """
    projection = (manifold.correction or manifold.embedder).projection
    compact = _compact_rows(rows, shared(projection), digest(projection), projection.width)
    if (kept := rows_if_kept(compact, store, PROJECTED)) is None:
        return manifold, rows
    return manifold.with_first_projection(compact_projection(projection.width)), kept


def _compact_rows(rows: Rows, projection: Delayed, key: str, width: int) -> Rows:
    array = map_with_starts(_project, rows.array, projection, like=np.empty((0, width + 1)))
    return Rows(array, rows.runner, rows.fingerprint and digest([rows.fingerprint, key]))


def _project(_start: int, block: Any, projection: Projection) -> Array:
    return projection.compact(block)
