"""Parsing a table's files once, on the workers, into Parquet that later passes slice.

A task makes one copy: of a file, of a range of a large text file, or of many small files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from upath import UPath

from dmelm.engine.passes import Pass
from dmelm.engine.rows import row_placeholder
from dmelm.engine.running import Runner, shared
from dmelm.errors import InputError
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.storage.checksums import matches_seal, seal
from dmelm.storage.inputs.findings import Findings
from dmelm.storage.inputs.opening import TableFiles
from dmelm.storage.inputs.parquet_files import Part, joined, open_part, write_part
from dmelm.storage.inputs.sheets import Sheet
from dmelm.storage.inputs.text_ranges import ranges_of
from dmelm.storage.inputs.typed_cells import Needs, typed_batches
from dmelm.storage.paths import exists
from dmelm.storage.records import digest
from dmelm.storage.retries import reread
from dmelm.storage.work import Stage, WorkStore

PARSED = Stage("parsed")
# Opening a file takes as long as reading this many values does, and a task reads about so many.
FILE_VALUES, TASK_VALUES = 2**13, 2**21
# Up to this many Parquet files are read where they are, however small.
MANY_FILES = 100
# What one task copies: sheets, one range of a sheet, or Parquet files.
Pieces = tuple[Any, ...]
Jobs = Sequence[tuple[Pieces, UPath]]


def parsed_parts(
    table: TableFiles, needs: Needs, store: WorkStore, copy_small_files: bool
) -> list[Part]:
    """Return the table as Parquet files that can be sliced, copied into `store` where need be."""
    has_many = copy_small_files and len(table.pieces) > MANY_FILES
    if has_many or isinstance(table.pieces[0], Sheet):
        groups = list(_grouped(table.pieces))
    else:
        groups = [(piece,) for piece in table.pieces]
    tasks_by_group = list(map(_cut_into_tasks, groups))
    copies = iter(_copies(table, needs, store, list(chain.from_iterable(tasks_by_group))))
    found = [[next(copies) for _ in tasks] for tasks in tasks_by_group]
    # A range may have been cut badly, so a file is called malformed only once it is parsed whole
    # and alone.
    failed = [place for place, parts in enumerate(found) if not all(parts)]
    singles = [(piece,) for place in failed for piece in groups[place]]
    copies = iter(_copies(table, needs, store, singles))
    for place in failed:
        found[place] = [next(copies) for _ in groups[place]]
    return [part for parts in found for part in parts if part]


def _grouped(pieces: Sequence[Sheet | Part]) -> Iterator[Pieces]:
    """Yield runs of small files that can be read as one, and each other file alone."""
    for _, alike in groupby(pieces, _layout):
        run, total = list[Sheet | Part](), 0
        for piece in alike:
            width = piece.width if isinstance(piece, Part) else len(piece.columns)
            n_values = piece.n_rows * width + FILE_VALUES
            # A copy of a few Parquet files would not repay its making.
            is_small = n_values < (16 * FILE_VALUES if isinstance(piece, Part) else TASK_VALUES)
            n_values = n_values if is_small else TASK_VALUES
            if run and total + n_values > TASK_VALUES:
                yield tuple(run)
                run, total = [], 0
            run.append(piece)
            total += n_values
        yield tuple(run)


def _layout(piece: Sheet | Part) -> object:
    """Return what files must have in common to share a copy. Each workbook has its own types."""
    if isinstance(piece, Part):
        return frozenset(piece.names)
    layout = piece.layout
    return piece.path if piece.worksheet else (piece.columns, layout.separator, layout.decimal)


def _cut_into_tasks(pieces: Pieces) -> list[Pieces]:
    is_one_sheet = len(pieces) == 1 and isinstance(pieces[0], Sheet)
    return [(sheet,) for sheet in ranges_of(pieces[0])] if is_one_sheet else [pieces]


def _copies(
    table: TableFiles, needs: Needs, store: WorkStore, groups: Sequence[Pieces]
) -> list[Part | None]:
    """Return each group's copy, or None where a range or a run of files could not be parsed."""
    parts: dict[int, Any] = {place: pieces[0] for place, pieces in enumerate(groups)}
    settings = digest(repr((needs, table.spelling)))
    places = [
        place
        for place, (first, *others) in enumerate(groups)
        if others or not (isinstance(first, Part) and first.is_sliceable)
    ]
    keys = ([_key(table, piece, settings) for piece in groups[place]] for place in places)
    paths = [store.file(PARSED, key, ".parquet") for key in keys]
    if places:
        runner, each_job = Runner(), row_placeholder((1,) * len(places))
        jobs = shared(tuple((groups[at], path) for at, path in zip(places, paths, strict=True)))
        copies: list[Any] = [None] * len(places)
        if any(map(exists, paths)):
            copies = Pass(_intact_copy, each_job, jobs).each(runner, "check")
        lacking = [at for at, copy in enumerate(copies) if not copy]
        parse = partial(_parse, needs, table.spelling)
        made = iter(Pass(parse, each_job, jobs).each(runner, "parse", lacking))
        for place, path, copy in zip(places, paths, copies, strict=True):
            parts[place] = copy or next(made)
            if not parts[place]:
                store.used.discard(path.name)
    return list(parts.values())


def _key(table: TableFiles, piece: Sheet | Part, settings: str) -> str:
    """Return all that decides a piece's parsed rows: the file's stamp and the settings."""
    parsing = None
    if isinstance(piece, Sheet):
        parsing = (piece.columns, piece.layout, piece.worksheet, piece.span, settings)
    return repr((table.files.members[piece.path], piece.keys, parsing))


def _intact_copy(place: int, _placeholder: object, jobs: Jobs) -> Part | None:
    path = jobs[place][1]
    return reread(path, open_part, path) if matches_seal(path) else None


def _parse(
    needs: Needs, spelling: Spelling, place: int, _placeholder: object, jobs: Jobs
) -> Part | None:
    pieces, path = jobs[place]
    if not reread(pieces[0].path, _try_to_write, pieces, path, needs, spelling):
        return None
    seal(path)
    return reread(path, open_part, path)


def _try_to_write(pieces: Pieces, path: UPath, needs: Needs, spelling: Spelling) -> bool:
    """Write the copy, or return False if these files must be parsed whole and one by one."""
    first, found = pieces[0], Findings()
    if isinstance(first, Part):
        write_part(joined(pieces).batches(), path, {})
        return True
    spelling = replace(spelling, decimal=first.layout.decimal)
    try:
        write_part(typed_batches(pieces, needs, spelling, found), path, vars(found))
    except InputError:
        if first.span or len(pieces) > 1:
            return False
        # Between tabs a quote is a character like any other, unless that gives broken rows.
        if first.has_quotes:
            raise
        return _try_to_write((replace(first, has_quotes=True),), path, needs, spelling)
    return True
