"""An input that is a table: text, a workbook or Parquet."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da

from dmelm.engine.memory import Blocks
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.columns import Column, TableColumn
from dmelm.jobs.inputs.base import PREPARING_COPIES, TABLE_KEYS, OpenInput
from dmelm.kernels.preprocessing.names import listed, places_of, require_places
from dmelm.kernels.preprocessing.values import is_vector, markers, vector_width
from dmelm.model.preprocessing import Rules
from dmelm.stages.dataset import TableDataset
from dmelm.stages.preprocessing.parsing import load_table
from dmelm.storage.inputs.files import Files, has_known_suffix
from dmelm.storage.inputs.opening import open_table
from dmelm.storage.inputs.source import Source, block_rows
from dmelm.storage.inputs.text_layout import Dialect
from dmelm.storage.inputs.typed_cells import Needs
from dmelm.storage.work import WorkStore


class TableInput(OpenInput):
    def __init__(self, given: settings.Input, files: Files, model: Rules | None) -> None:
        super().__init__(given, files)
        if given.feature_axes:
            raise InputError(f"--feature-axes is for arrays, and {given.path} is a table")
        missing = markers([*given.missing, *(model.spelling.missing if model else ())])
        layout = {key: getattr(given, key) for key in TABLE_KEYS}
        dialect = Dialect(missing=tuple(dict.fromkeys(missing)), **layout)
        gaps = model.spelling.gaps if model and model.columns else None
        self.table = table = open_table(files, given.array, dialect, gaps)
        self.names, self.index, self.spelling = table.names, table.index, table.spelling
        # pandas stores an index that has no name under one that starts so.
        named = [name for name in self.index if not name.startswith("__index_level_")]
        self.row_names = [name for name in named if name not in self.split(given.drop)]
        # Only the text of Parquet is left for the Preprocessor to read as numbers.
        self.is_typed = not (files.format == "parquet" and given.decimal)
        vectors = (field.name for field in table.head.schema if is_vector(field.type))
        self._vector_widths = {name: vector_width(table.head[name]) for name in vectors}
        self._loaded: Any = None
        self._numbers: Collection[str] = ()
        self._labels: Collection[str] = ()
        self._note_files([piece.path for piece in table.pieces], table.passed_over)
        self.notices += table.notices
        if model is None and table.spelled_numbers:
            self.notices.append(
                f"declared as text, so no numbers: {listed(list(map(repr, table.spelled_numbers)))}"
                "; --decimal . reads them as numbers"
            )
        if self.index:
            self.notices.append(f"the row names are in {listed(list(map(repr, self.index)))}")

    @property
    def n_rows(self) -> int:
        """The number of rows, which is an estimate until text is parsed."""
        return int(self._loaded.shape[0]) if self._loaded else self.table.n_rows

    @property
    def n_values(self) -> int:
        return self.n_rows * sum(map(vector_width, self.table.head.columns))

    def width_of(self, name: str) -> int:
        return self._vector_widths.get(name, 1)

    def find(self, flag: str, name: str) -> str:
        if places_of([name], self.names) == [None] and has_known_suffix(name):
            return self._find_file(flag, name)
        return self.names[require_places([name], self.names, flag)[0]]

    def holds_numbers(self, name: str) -> bool:
        if name in self._arrays:
            return super().holds_numbers(name)
        return name not in self._labels and self.table.holds_numbers(name)

    def load(
        self,
        store: WorkStore,
        used: Iterable[str],
        numbers: Collection[str],
        kept: Iterable[str] = (),
    ) -> None:
        wanted, self._numbers = set(used), set(numbers)
        ordered = [name for name in self.names if name in wanted]
        needs = Needs(
            tuple(name for name in ordered if name in self._numbers),
            tuple(name for name in ordered if name not in self._numbers),
            tuple(name for name in kept if name in self.names),
        )
        self._loaded, found, notices = load_table(self.table, needs, store)
        self._numbers, self._labels = set(found.numbers), {*found.texts} - {*needs.texts}
        self.notices += notices
        for name, column in self._arrays.items():
            self._arrays[name] = replace(
                column, source=super()._per_row("the file", name, column.source)
            )

    def column(self, name: str) -> Column:
        if name in self._arrays:
            return self._arrays[name]
        height = self._loaded.height(self.block_values, self.feature_width)
        is_numeric = name in self._numbers or self.width_of(name) > 1
        return TableColumn(name, self._loaded, height, self.spelling, is_numeric)

    def dataset(self) -> TableDataset:
        return TableDataset(
            names=tuple(self.names),
            select=self._select,
            widths=self._vector_widths,
            spelling=self.spelling,
            is_typed=self.is_typed,
            date_format=self.given.date_format,
        )

    def _select(self, places: Sequence[int], width: int) -> da.Array:
        # Other columns are cut at the same rows as the last features that were asked for.
        self.feature_width = width
        selected = self._loaded.select([self.names[place] for place in places])
        blocks: da.Array = selected.lazy(self._loaded.height(self.block_values, width))
        return blocks

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        stored = sum(map(self.width_of, self.names))
        height = block_rows((0, max(width, stored)), 1, self.block_values)
        height = self._loaded.height(self.block_values, width) if self._loaded else height
        reading = PREPARING_COPIES * 8 * min(height, self.n_rows) * max(width, stored)
        return Blocks(max(self.n_rows, 1), width, 8, height, reading)

    def _per_row(self, flag: str, name: str, source: Source) -> Source:
        """Return `source` unchecked, since the rows are not counted until `load`."""
        return source
