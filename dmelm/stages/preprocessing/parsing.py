"""Loading a table, and settling from all its cells which columns are numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.numerals import holds_numbers, is_number
from dmelm.kernels.preprocessing.values import is_vector
from dmelm.stages.preprocessing.copies import parsed_parts
from dmelm.storage.inputs.findings import Findings, summarize_findings
from dmelm.storage.inputs.opening import TableFiles
from dmelm.storage.inputs.parquet_files import ParquetTable, joined
from dmelm.storage.inputs.typed_cells import Needs, serial_date_notices
from dmelm.storage.work import WorkStore

# A column that is in doubt is judged on this many runs of rows, spread over the table.
JUDGED_RUNS, RUN_ROWS = 16, 8192
MAX_NOTICES = 3


def load_table(
    table: TableFiles, needs: Needs, store: WorkStore, copy_small_files: bool = True
) -> tuple[ParquetTable, Needs, list[str]]:
    """Return a table with at least the needed columns, what they turned out to be, and notices.

    The first rows only suggest which columns are numbers. One that holds other cells further down
    is parsed again as text, and is either labels, or numbers with a stray word, which is refused.
    Without `copy_small_files`, small Parquet files are read where they are, however many.
    """
    loaded = joined(parsed_parts(table, _with_vectors_apart(table, needs), store, copy_small_files))
    if table.files.format == "parquet":
        return loaded, needs, []
    findings = (Findings(**part.findings) for part in loaded.parts)
    strays, codes, notices = summarize_findings(findings)
    notices += serial_date_notices(table.head, needs.numbers)
    del notices[MAX_NOTICES:]
    doubtful = dict.fromkeys(filter(table.holds_numbers, sorted({*strays, *codes})))
    if doubtful:
        numbers = tuple(name for name in needs.numbers if name not in doubtful)
        needs = replace(needs, numbers=numbers, texts=(*needs.texts, *doubtful))
        loaded = joined(
            parsed_parts(table, _with_vectors_apart(table, needs), store, copy_small_files)
        )
    for name, message in strays.items():
        words = _spread_sample(loaded.select([name]))
        if name not in doubtful or (name not in codes and holds_numbers(words)):
            raise InputError(message)
        if is_number(words).any():
            notices.append(f"{name!r} mixes numbers and words, so all its cells are labels")
    return loaded, needs, notices


def _with_vectors_apart(table: TableFiles, needs: Needs) -> Needs:
    vectors = {column.name for column in table.head.schema if is_vector(column.type)}
    return Needs(
        numbers=tuple(name for name in needs.numbers if name not in vectors),
        texts=tuple(name for name in needs.texts if name not in vectors),
        verbatim=needs.verbatim,
        vectors=tuple(name for name in (*needs.numbers, *needs.texts) if name in vectors),
    )


def _spread_sample(column: ParquetTable) -> Any:
    starts = np.arange(0, column.shape[0], max(column.shape[0] // JUDGED_RUNS, RUN_ROWS)).tolist()
    return pa.concat_tables(column[start : start + RUN_ROWS] for start in starts)[0]
