"""The columns that a fitted step takes, and the features that it makes of a new input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from scipy import sparse

from dmelm.engine.rows import map_with_starts, may_skip
from dmelm.engine.running import shared
from dmelm.engine.sparse_arrays import in_shorter_blocks, is_sparse
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.dates import ISO
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.sparse_rows import moved_columns, with_constants
from dmelm.model.preprocessing import Numbers, Rules
from dmelm.notices import notify
from dmelm.stages.dataset import ArrayDataset, TableDataset
from dmelm.stages.drift.profiling import with_any_profile
from dmelm.stages.drift.watching import DriftCheck, watched_blocks
from dmelm.stages.preprocessing.matching import (
    Match,
    Substitutes,
    are_comparable,
    headerless_names,
    match_names,
)
from dmelm.stages.preprocessing.rules import prepared, with_date_layouts
from dmelm.storage.inputs.source import block_rows
from dmelm.storage.inputs.sparse_blocks import VALUES_PER_ENTRY, sparse_like


@dataclass(frozen=True)
class ModelColumns:
    """What a fitted step knows of its input.

    Attributes
    ----------
    rules
        A preprocessor's, or for any other step those that pass numbers on unchanged.
    labels
        The names of the columns, where the rules are those of an array and it had any.
    header, dropped
        All columns of the table that it was fitted on, and those that it was told to leave out.
    substitutes
        Returns what stands in for absent features. It is called only if some are absent.
    """

    rules: Rules
    labels: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    substitutes: Callable[[], Substitutes | None] = lambda: None
    date_format: str | None = None

    def match(self, dataset: TableDataset | ArrayDataset) -> Match | None:
        """Return where the dataset has the columns, or None if it is to be taken in its order."""
        rules, names = self.rules, dataset.names
        wanted = tuple(rules.columns) or self.labels
        if isinstance(dataset, ArrayDataset):
            names = () if rules.has_vectors or rules.text_columns else dataset.labels
            if not are_comparable(wanted, names):
                rules.check_array(len(dataset.names))
                return None
        elif rules.columns:
            names = tuple(headerless_names(self.header, self.dropped, names))
        elif not are_comparable(wanted, names) or (dataset.widths and not {*wanted} & {*names}):
            return None
        return match_names(wanted, names, self._shares)

    def features(self, dataset: TableDataset | ArrayDataset) -> ArrayDataset:
        """Return the step's output if it is a preprocessor, and else the matrix that it takes."""
        match, rules = self.match(dataset), self.rules
        notify(*match.notices if match else ())
        values_per_row = None
        if isinstance(dataset, ArrayDataset):
            rules = replace(rules, skips=rules.skips or dataset.has_gaps)
            if not rules.keeps_sparse:
                dataset = dataset.densified()
            elif dataset.values_per_row and match and match.absent:
                dataset = self._with_room_to_fill(dataset, np.array(match.absent))
            values_per_row = dataset.values_per_row
        elif rules.columns:
            assert match is not None
            rules = replace(rules, spelling=dataset.spelling or rules.spelling)
            if rules.dates:
                rules = self._with_layouts_of(rules, dataset, match)
        read = partial(self._blocks, rules, dataset, match)
        return replace(dataset.as_array(read, rules.width, values_per_row), rules=rules)

    def _with_room_to_fill(self, dataset: ArrayDataset, absent: Array) -> ArrayDataset:
        """Return sparse rows in blocks that keep the usual size when absent columns are filled."""
        substitutes = self.substitutes()
        assert substitutes is not None
        filled = absent if self.rules.imputer else substitutes.needed(absent)
        added = VALUES_PER_ENTRY * len(filled)
        return replace(
            dataset,
            read=lambda: in_shorter_blocks(dataset.read(), block_rows((0, added))),
            values_per_row=(dataset.values_per_row or 0) + added,
        )

    def _with_layouts_of(self, rules: Rules, table: TableDataset, match: Match) -> Rules:
        """Return the rules for dates as this table writes them."""
        dates = _text_blocks(rules, [rule.name for rule in rules.dates], table, match)
        found = with_date_layouts(table.runner, rules, dates, table.date_format or self.date_format)
        for fitted, rule in zip(rules.dates, found.dates, strict=True):
            if rule.layout not in (fitted.layout, ISO):
                notify(f"{rule.name!r} holds dates, read as {rule.layout}")
        return found

    def _blocks(
        self, rules: Rules, dataset: TableDataset | ArrayDataset, match: Match | None
    ) -> da.Array:
        absent = match.absent if match else []
        features = _first_features(rules)[absent]
        # Until the features are made, a typical value keeps the row's total and its other gaps.
        typical = rules.imputer.mean[features] if rules.imputer else np.zeros(len(absent))
        if isinstance(dataset, TableDataset) and match and rules.columns:
            names = [
                rules.columns[at] for at, place in enumerate(match.places) if place is not None
            ]
            added = {rules.columns[at]: value for at, value in zip(absent, typical, strict=True)}
            selected = dataset.select(match.present, rules.width)
            blocks = map_with_starts(partial(_renamed, names, added), selected)
        else:
            blocks = _matrix(dataset, match, typical)
            rules.check_array(blocks.shape[1])
        watched = with_any_profile(rules)
        check = DriftCheck(watched, blocks, dataset.runner, self.labels, features.tolist())
        blocks = watched_blocks(check, is_table=isinstance(dataset, TableDataset))
        if not _changes_nothing(rules, blocks.shape[1:]):
            blocks = prepared(rules, blocks)
        if not absent:
            return blocks
        dtype = np.result_type(blocks.dtype, np.float32)
        like = _block_like(blocks, rules.width, dtype)
        return map_with_starts(_filled, blocks, shared((self.substitutes(), features)), like=like)

    def _shares(self) -> Array | None:
        """Return each column's share of the signal. Only a single number can be filled."""
        rules, substitutes = self.rules, self.substitutes()
        if substitutes is None:
            return None
        if not rules.columns:
            return substitutes.shares
        shares = np.full(len(rules.columns), np.nan)
        singles = [at for at, rule in enumerate(rules.numbers) if rule.width is None]
        shares[singles] = substitutes.shares[_first_features(rules)[singles]]
        return shares


def plain_rules(n_columns: int) -> Rules:
    """Return the rules that pass this many columns of numbers on as they are."""
    return Rules(n_columns, np.arange(n_columns), (), (), (), Spelling())


def _block_like(blocks: da.Array, n_columns: int, dtype: np.dtype[Any]) -> Any:
    """Return an empty block that is sparse, masked or plain, as `blocks` are."""
    if is_sparse(blocks):
        return sparse_like(n_columns, dtype)
    return (np.ma.empty if may_skip(blocks) else np.empty)((0, n_columns), dtype)


def _changes_nothing(rules: Rules, row_shape: tuple[int, ...]) -> bool:
    has_steps = rules.imputer or rules.normalize or rules.skips or rules.spelling.missing
    return not (has_steps or rules.columns) and row_shape == (rules.width,)


def _first_features(rules: Rules) -> Array:
    """Return the place of each number column's first feature."""
    widths = [rule.width or 1 for rule in rules.numbers] or [1] * rules.n_numbers
    return np.asarray(np.cumsum(widths) - widths, np.intp)


def _text_blocks(rules: Rules, names: list[str], table: TableDataset, match: Match) -> da.Array:
    """Return some of the model's text columns, which are never absent, under the model's names."""
    pairs = zip(rules.columns, match.places, strict=True)
    places = {name: place for name, place in pairs if place is not None}
    selected = table.select([places[name] for name in names], rules.width)
    return map_with_starts(partial(_renamed, names, {}), selected)


def _matrix(dataset: TableDataset | ArrayDataset, match: Match | None, typical: Array) -> da.Array:
    """Return the dataset's numbers in the model's order, with `typical` values where absent."""
    if isinstance(dataset, TableDataset):
        places = match.present if match else range(len(dataset.names))
        blocks, taken = number_blocks(dataset, places), list(range(len(places)))
    else:
        blocks, taken = dataset.read(), match.present if match else []
    if match is None or (not match.absent and taken == list(range(blocks.shape[1]))):
        return blocks
    dtype = np.result_type(blocks.dtype, np.float32) if match.absent else blocks.dtype
    like = _block_like(blocks, len(match.places), dtype)
    order = np.zeros(len(match.places), np.intp)
    order[np.delete(np.arange(len(order)), match.absent)] = taken
    arrangement = shared((order, np.array(match.absent, np.intp), typical))
    return map_with_starts(partial(_arranged, dtype), blocks, arrangement, like=like)


def columns_at(blocks: da.Array, places: Sequence[int]) -> da.Array:
    """Return these columns of dense or sparse blocks."""
    arrangement = shared((np.array(places, np.intp), np.empty(0, np.intp), np.empty(0)))
    like = _block_like(blocks, len(places), blocks.dtype)
    return map_with_starts(partial(_arranged, blocks.dtype), blocks, arrangement, like=like)


def number_blocks(table: TableDataset, places: Sequence[int]) -> da.Array:
    """Return these columns of numbers or of vectors, side by side."""
    names = [table.names[place] for place in places]
    numbers = tuple(Numbers(str(at), table.widths.get(name)) for at, name in enumerate(names))
    rules = Rules(len(names), np.empty(0, int), numbers, (), (), table.spelling or Spelling())
    if len(set(names)) == len(names):
        # A message about a value then names its column.
        rules = rules.renamed(dict(zip(rules.columns, names, strict=True)))
    selected = table.select(places, rules.width)
    return prepared(rules, map_with_starts(partial(_renamed, rules.columns, {}), selected))


def _renamed(names: Sequence[str], added: dict[str, float], _start: int, table: Any) -> Any:
    constants = [pa.array(np.full(len(table), value)) for value in added.values()]
    return pa.table([*table.columns, *constants], [*names, *added])


def _arranged(
    dtype: np.dtype[Any], _start: int, block: Array, arrangement: tuple[Array, Array, Array]
) -> Any:
    order, absent, typical = arrangement
    if sparse.issparse(block):
        present = np.delete(np.arange(len(order)), absent)
        moved = moved_columns(block, order[present], present, len(order))
        return with_constants(moved, absent, typical).astype(dtype, copy=False)
    arranged = block.take(order, axis=1).astype(dtype, copy=False)
    np.ma.getdata(arranged)[:, absent] = typical
    return arranged


def _filled(_start: int, features: Any, filling: tuple[Substitutes, Array]) -> Any:
    substitutes, absent = filling
    return substitutes.filled(features, absent)
