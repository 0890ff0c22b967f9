"""Copying a sparse matrix that is not stored by rows into the run's work, once."""

from functools import partial

from upath import UPath

from dmelm.engine.running import Runner, task
from dmelm.storage.checksums import matches_seal, seal
from dmelm.storage.inputs.scattered_matrices import open_copy, write_copy
from dmelm.storage.inputs.source import Source
from dmelm.storage.retries import reread
from dmelm.storage.work import Stage, WorkStore

ROW_ORDER = Stage("row_order")


def by_rows(source: Source, store: WorkStore, depends_on: object) -> Source:
    """Return the source such that a block of rows can be read without reading all the others.

    `depends_on` must cover its content. With a store that keeps nothing, it stays as it is.
    """
    if source.non_zeros is None or source.non_zeros.pieces is None or store.path is None:
        return source
    path = store.file(ROW_ORDER, depends_on, ".zip")
    Runner().compute("parse", [task(_copy_once, source=source, path=path)])
    return reread(path, partial(open_copy, source), path)


def _copy_once(source: Source, path: UPath) -> None:
    if not matches_seal(path):
        reread(source.path, write_copy, source, path)
        seal(path)
