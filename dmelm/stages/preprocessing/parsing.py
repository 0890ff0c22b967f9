"""Parsing a table's files once, on the workers, into Parquet that later passes slice."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from upath import UPath

from dmelm.engine.passes import Pass
from dmelm.engine.rows import ruler
from dmelm.engine.running import Runner, shared
from dmelm.errors import InputError
from dmelm.kernels.preprocessing.values import Spelling, holds_numbers, is_number
from dmelm.storage.checksums import matches_seal, seal
from dmelm.storage.inputs.opening import TableFiles
from dmelm.storage.inputs.parquet_files import (
    ParquetTable,
    Part,
    joined,
    open_part,
    write_part,
)
from dmelm.storage.inputs.sheets import Needs, Sheet
from dmelm.storage.paths import exists
from dmelm.storage.retries import reread
from dmelm.storage.work import Stage, WorkStore

PARSED = Stage("parsed", 3)
# A column that is in doubt is judged on this many runs of rows, spread over the table.
JUDGED_RUNS, RUN_ROWS = 16, 8192
Jobs = Sequence[tuple[Sheet | Part, UPath]]


def load_table(
    table: TableFiles, needs: Needs, store: WorkStore
) -> tuple[ParquetTable, Needs, list[str]]:
    """Return a table with at least the needed columns, what they turned out to be, and notices.

    The first rows only suggest which columns are numbers. One that holds other cells further down
    is parsed again as text, and is either labels, or numbers with a stray word, which is refused.
    """
    loaded = _parsed(table, needs, store)
    findings = [part.findings for part in loaded.parts]
    strays = {k: v for own in reversed(findings) for k, v in own.get("words", {}).items()}
    codes = {name for own in findings for name in own.get("codes", ())}
    notices = [text for own in findings for text in own.get("notices", {}).values()][:3]
    odd = dict.fromkeys(filter(table.holds_numbers, sorted({*strays, *codes})))
    if odd:
        numbers = tuple(name for name in needs.numbers if name not in odd)
        needs = replace(needs, numbers=numbers, texts=(*needs.texts, *odd))
        loaded = _parsed(table, needs, store)
    for name, message in strays.items():
        words = _spread_sample(loaded.select([name]))
        if name not in odd or (name not in codes and holds_numbers(words)):
            raise InputError(message)
        if is_number(words).any():
            notices.append(f"{name!r} mixes numbers and words, so all its cells are labels")
    return loaded, needs, notices


def _spread_sample(column: ParquetTable) -> Any:
    starts = np.arange(0, column.shape[0], max(column.shape[0] // JUDGED_RUNS, RUN_ROWS)).tolist()
    return pa.concat_tables(column[start : start + RUN_ROWS] for start in starts)[0]


def _parsed(table: TableFiles, needs: Needs, store: WorkStore) -> ParquetTable:
    """Return the files as Parquet. What is sliceable Parquet already is used as it is."""
    parts: dict[int, Any] = dict(enumerate(table.pieces))
    jobs = {
        place: (piece, store.file(PARSED, _parse_key(table, piece, needs), ".parquet"))
        for place, piece in parts.items()
        if not (isinstance(piece, Part) and piece.is_sliceable)
    }
    if jobs:
        runner, each_job, listed = Runner(), ruler((1,) * len(jobs)), tuple(jobs.values())
        lacking = None
        if any(exists(path) for _, path in listed):
            are_intact = Pass(_check, each_job, shared(listed)).each(runner, "check")
            lacking = [place for place, is_kept in enumerate(are_intact) if not is_kept]
        parse = partial(_parse, needs, table.spelling)
        Pass(parse, each_job, shared(listed)).each(runner, "parse", lacking)
        parts |= {place: reread(path, open_part, path) for place, (_, path) in jobs.items()}
    return joined(list(parts.values()))


def _parse_key(table: TableFiles, piece: Sheet | Part, needs: Needs) -> object:
    """Return all that decides a file's parsed copy: the file's stamp and the settings."""
    layout = () if isinstance(piece, Part) else (piece.columns, piece.layout, piece.worksheet)
    settings = layout and (*layout, needs, table.spelling)
    return table.files.members[piece.path], str(piece.keys), settings


def _check(place: int, _ruler: object, jobs: Jobs) -> bool:
    return matches_seal(jobs[place][1])


def _parse(needs: Needs, spelling: Spelling, place: int, _ruler: object, jobs: Jobs) -> None:
    piece, path = jobs[place]
    reread(piece.path, _write_parsed, piece, path, needs, spelling)
    seal(path)


def _write_parsed(piece: Sheet | Part, path: UPath, needs: Needs, spelling: Spelling) -> None:
    found = dict[str, Any]()
    if isinstance(piece, Part):
        return write_part(piece.batches(piece.names), path, found)
    spelling = replace(spelling, decimal=piece.layout.decimal)
    try:
        write_part(piece.batches(needs, spelling, found), path, found)
    except InputError:
        # Between tabs a quote is a character like any other, unless the lines then are no rows.
        if piece.has_quotes:
            raise
        write_part(replace(piece, has_quotes=True).batches(needs, spelling, found), path, found)
