"""H, the sparse matrix of the additive layer's units at some rows, and its products."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.units import Term, active_units, unit_spans
from dmelm.kernels.threads import ONE_THREAD, Threads, even_spans

# A tile has at most about this many entries, but is tall enough to outweigh each term's calls.
TILE_ENTRIES, MIN_TILE_ROWS = 2**20, 1024
# With fewer entries, waking a second thread costs more than it saves.
MIN_SHARED_ENTRIES = 2**17


class UnitMatrix:
    """A column for each unit of each term, and a last column of ones.

    It is held in tiles of rows, which `threads` share. Shapes alone cut the tiles, so the number of
    threads changes no sum. Products act on an array's first axis.
    """

    def __init__(self, terms: Sequence[Term], rows: Array, threads: Threads = ONE_THREAD) -> None:
        self.threads = threads
        spans = even_spans(len(rows), n_tiles(len(rows), 1 + sum(term.n_slots for term in terms)))
        self._tiles = threads.map(lambda span: _Tile(terms, rows, span), spans)

    def times(self, heights: Array) -> Array:
        """Return ``H @ heights``."""
        return np.concatenate(self.threads.map(lambda t: _product(t.matrix, heights), self._tiles))

    def unit_sums(self, values: Array) -> Array:
        """Return ``H.T @ values``."""
        return self._summed(lambda tile: values[tile.span])

    def round_trip(self, heights: Array, function: Callable[[Array, slice], Array]) -> Array:
        """Return ``H.T @ function(H @ heights)``, for a function of any span of the rows."""
        return self._summed(lambda tile: function(_product(tile.matrix, heights), tile.span))

    def _summed(self, values_of: Callable[["_Tile"], Array]) -> Array:
        sums = self.threads.map(lambda t: _product(t.transposed, values_of(t)), self._tiles)
        return reduce(np.add, sums)


def n_tiles(n_rows: int, n_slots: int) -> int:
    """Return the tiles of rows that each activate `n_slots` units: one, or an even number."""
    if n_rows * n_slots < MIN_SHARED_ENTRIES:
        return 1
    height = max(TILE_ENTRIES // n_slots, MIN_TILE_ROWS)
    return 2 * -(-n_rows // (2 * height))


class _Tile:
    def __init__(self, terms: Sequence[Term], rows: Array, span: slice) -> None:
        self.span, self.matrix = span, _sparse_matrix(terms, rows[span])
        self.transposed = self.matrix.T


def _sparse_matrix(terms: Sequence[Term], rows: Array) -> sparse.csr_array:
    found = active_units(terms, rows)
    n_units = sum(term.size for term in terms)
    places = [units + span.start for (units, _), span in zip(found, unit_spans(terms), strict=True)]
    places.append(np.full((1, len(rows)), n_units, np.int32))
    columns = np.concatenate(places).T
    values = np.concatenate([*(values for _, values in found), np.ones((1, len(rows)))]).T
    starts = np.arange(len(rows) + 1, dtype=np.int32) * np.int32(columns.shape[1])
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(rows), n_units + 1))
    matrix.eliminate_zeros()
    return matrix


def _product(matrix: sparse.sparray, values: Array) -> Array:
    product = matrix @ values.reshape(len(values), -1)
    return np.asarray(product.reshape(len(product), *values.shape[1:]))
