"""From a column of batches to their names, their counts, and a code for each row."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.rows import as_blocks, is_lazy, map_with_starts
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.labels import label_texts, respelled
from dmelm.storage.inputs.source import MAX_BLOCK_ROWS

# The model holds 40 kB of offsets for each.
MAX_BATCHES = 1000


@dataclass(frozen=True)
class BatchCounts:
    """The sorted names of batches, the rows of each, and the first row that has no batch."""

    names: tuple[str, ...]
    counts: tuple[int, ...]
    first_gap: int | None

    def __add__(self, other: "BatchCounts") -> "BatchCounts":
        """Return the counts of these rows and of the `other` ones, which come after them."""
        counts = Counter(dict(zip(self.names, self.counts, strict=True)))
        counts.update(dict(zip(other.names, other.counts, strict=True)))
        return _sorted_counts(counts, other.first_gap if self.first_gap is None else self.first_gap)

    def check_no_gap(self) -> None:
        if self.first_gap is not None:
            raise InputError(
                f"every row needs a batch, but row {self.first_gap:,} (counting from 0) has none; "
                'give such rows a batch of their own, such as "unknown", or leave them out'
            )


def batch_column(batch: Any, n_rows: int) -> da.Array:
    """Return the batch of each of `n_rows` rows, from a column or from one name for all."""
    if not is_lazy(batch) and np.ndim(batch) == 0:
        repeated: da.Array = da.full(n_rows, batch, dtype=object, chunks=MAX_BLOCK_ROWS)
        return repeated
    if isinstance(batch, list | tuple):
        # NumPy would turn a NaN among texts into the text "nan".
        batch = np.array(batch, object)
    column = as_blocks(batch, frame_dtype=None)
    if column.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"batch needs one label for each of {n_rows:,} rows, but has shape {column.shape}"
        )
    return column if column.ndim == 1 else column[:, 0]


def count_batches(
    start: int,
    batch: Array,
    rows: Any = None,
    positions: Array | None = None,
    known: tuple[str, ...] = (),
) -> BatchCounts:
    """Return a block's counts, without its masked `rows`. `positions` number the rows for users."""
    from pandas import factorize

    is_used = ~masked_rows(rows, len(batch))
    codes, names = factorize(_names(batch, known)[is_used])
    positions = start + np.arange(len(batch)) if positions is None else positions
    gaps, sizes = positions[is_used][codes < 0], np.bincount(codes[codes >= 0]).tolist()
    return _sorted_counts(dict(zip(names, sizes, strict=True)), int(gaps[0]) if len(gaps) else None)


def batch_codes(batch: da.Array, names: tuple[str, ...], known: tuple[str, ...] = ()) -> da.Array:
    """Return each row's place among `names`, or -1. Labels take the spelling of a `known` name."""
    coding = partial(_codes, names=names, known=known)
    return map_with_starts(coding, batch, like=np.empty(0, np.int32))


def masked_rows(rows: Any, count: int) -> Array:
    """Return which of the `count` rows of a block are masked, and so left out."""
    if rows is None or not np.ma.is_masked(rows):
        return np.zeros(count, bool)
    return np.asarray(np.ma.getmaskarray(rows)[:, 0])


def _codes(_start: int, batch: Array, names: tuple[str, ...], known: tuple[str, ...]) -> Array:
    from pandas import Index

    return np.asarray(Index(names, dtype=object).get_indexer(_names(batch, known)), np.int32)


def _names(batch: Array, known: tuple[str, ...]) -> Array:
    """Return each row's batch as text, with None for a gap."""
    from pandas import Series

    if np.ma.isMaskedArray(batch):
        batch = np.where(
            np.ma.getmaskarray(batch), np.array(None), np.ma.getdata(batch).astype(object)
        )
    names = label_texts(batch)
    if not known:
        return names
    spelled = respelled(batch, known)
    return np.where(Series(spelled, dtype=object).isin(known), spelled, names)


def _sorted_counts(counts: dict[str, int], first_gap: int | None) -> BatchCounts:
    names = tuple(sorted(counts))
    if len(names) > MAX_BATCHES:
        raise InputError(
            f"at most {MAX_BATCHES:,} batches can be corrected, but the batch column has more "
            "labels than that; name a column that groups the rows, such as a sample or a study"
        )
    return BatchCounts(names, tuple(counts[name] for name in names), first_gap)
