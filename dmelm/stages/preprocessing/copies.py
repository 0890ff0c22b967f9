"""Parsing a table's files once, on the workers, into Parquet that later passes slice.

A task makes one copy: of a file, of a range of a large text file, or of many small files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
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

PARSED = Stage("parsed", 4)
# Opening a file takes as long as reading this many values does, and a task reads about so many.
FILE_VALUES, TASK_VALUES = 2**13, 2**21
# Up to this many Parquet files are read where they are, however small.
MANY_FILES = 100
Pieces = tuple[Any, ...]
Jobs = Sequence[tuple[Pieces, UPath]]


def parsed_parts(table: TableFiles, needs: Needs, store: WorkStore, gathers: bool) -> list[Part]:
    """Return the table as Parquet that can be sliced. With `gathers`, small Parquet is copied."""
    gathers = isinstance(table.pieces[0], Sheet) or (gathers and len(table.pieces) > MANY_FILES)
    files = list(_gathered(table.pieces)) if gathers else [(piece,) for piece in table.pieces]
    tried = list(map(_cut, files))
    copies = iter(_copies(table, needs, store, [own for some in tried for own in some]))
    found = [[next(copies) for _ in some] for some in tried]
    # Only a file that is parsed whole and alone can be said to be at fault.
    failed = [place for place, parts in enumerate(found) if not all(parts)]
    copies = iter(_copies(table, needs, store, [(own,) for at in failed for own in files[at]]))
    for place in failed:
        found[place] = [next(copies) for _ in files[place]]
    return [part for parts in found for part in parts if part]


def _gathered(pieces: Sequence[Sheet | Part]) -> Iterator[Pieces]:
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


def _cut(pieces: Pieces) -> list[Pieces]:
    is_one_sheet = len(pieces) == 1 and isinstance(pieces[0], Sheet)
    return [(own,) for own in ranges_of(pieces[0])] if is_one_sheet else [pieces]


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
            copies = Pass(_kept, each_job, jobs).each(runner, "check")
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
    how = isinstance(piece, Sheet) and (piece.columns, piece.layout, piece.worksheet, piece.span)
    return repr((table.files.members[piece.path], piece.keys, how and (how, settings)))


def _kept(place: int, _placeholder: object, jobs: Jobs) -> Part | None:
    path = jobs[place][1]
    return reread(path, open_part, path) if matches_seal(path) else None


def _parse(
    needs: Needs, spelling: Spelling, place: int, _placeholder: object, jobs: Jobs
) -> Part | None:
    pieces, path = jobs[place]
    if not reread(pieces[0].path, _is_written, pieces, path, needs, spelling):
        return None
    seal(path)
    return reread(path, open_part, path)


def _is_written(pieces: Pieces, path: UPath, needs: Needs, spelling: Spelling) -> bool:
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
        # Between tabs a quote is a character like any other, unless the lines then are no rows.
        if first.has_quotes:
            raise
        return _is_written((replace(first, has_quotes=True),), path, needs, spelling)
    return True
