"""Parsing a table's files once, on the workers, into Parquet that later passes slice."""

from collections.abc import Sequence
from functools import partial

from upath import UPath

from dmelm.engine.passes import Pass
from dmelm.engine.rows import ruler
from dmelm.engine.running import Runner, shared
from dmelm.storage.inputs.files import stamp
from dmelm.storage.inputs.opening import TableFiles
from dmelm.storage.inputs.parquet_files import (
    ParquetTable,
    Part,
    is_intact,
    joined,
    open_part,
    write_part,
)
from dmelm.storage.inputs.text_files import Needs, Sheet
from dmelm.storage.work import Stage, WorkStore

PARSED = Stage("parsed", 2)


def load_table(table: TableFiles, needs: Needs, store: WorkStore) -> ParquetTable:
    """Return a table with at least the needed columns. Sliceable Parquet is used as it is."""
    parts = {
        place: piece
        for place, piece in enumerate(table.pieces)
        if isinstance(piece, Part) and piece.is_sliceable
    }
    jobs = {
        place: (piece, store.file(PARSED, _parse_key(piece, needs), ".parquet"))
        for place, piece in enumerate(table.pieces)
        if place not in parts
    }
    if jobs:
        runner, each_job, listed = Runner(), ruler((1,) * len(jobs)), tuple(jobs.values())
        lacking = None
        if any(path.exists() for _, path in listed):
            are_intact = Pass(_check, each_job, shared(listed)).each(runner, "check")
            lacking = [place for place, is_kept in enumerate(are_intact) if not is_kept]
        Pass(partial(_parse, needs), each_job, shared(listed)).each(runner, "parse", lacking)
        parts |= {place: part for place, (_, path) in jobs.items() if (part := open_part(path))}
    return joined([parts[place] for place in sorted(parts)])


Jobs = Sequence[tuple[Sheet | Part, UPath]]


def _parse_key(piece: Sheet | Part, needs: Needs) -> object:
    """Return all that decides a file's parsed copy: the file's stamp and the settings."""
    if isinstance(piece, Part):
        return stamp(piece.path), piece.constants
    layout = (piece.n_lines_above, piece.separator, piece.worksheet)
    return stamp(piece.path), (needs, piece.names, piece.spelling, *layout)


def _check(place: int, _ruler: object, jobs: Jobs) -> bool:
    return is_intact(jobs[place][1])


def _parse(needs: Needs, place: int, _ruler: object, jobs: Jobs) -> None:
    piece, path = jobs[place]
    batches = piece.batches(needs) if isinstance(piece, Sheet) else piece.batches(piece.names)
    write_part(batches, path)
