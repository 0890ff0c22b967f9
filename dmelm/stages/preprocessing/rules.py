"""Learning a `Preprocessor`'s rules from a sample, and applying them to every block."""

import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph

from dmelm.engine.rows import is_dask_frame, map_with_starts
from dmelm.engine.running import Runner, shared, task
from dmelm.engine.sample import gather_sample
from dmelm.errors import InputError
from dmelm.kernels.preprocessing.values import as_arrow
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.inference import Options, learn_rules
from dmelm.storage.inputs.source import block_rows, lazy_blocks
from dmelm.storage.work import Stage, WorkStore

USUAL_SAMPLE_ROWS, MIN_SAMPLE_ROWS = 20_000, 500
SAMPLE_VALUES = 2**22
RULES = Stage("rules", 4, Rules)


def learn(
    runner: Runner,
    blocks: da.Array,
    width: int,
    options: Options,
    store: WorkStore,
    fingerprint: str | None = None,
) -> Rules:
    """Return the rules for an array, or for Arrow tables with `width` values a row."""
    if not len(blocks):
        raise InputError("the input is empty: it has no rows")

    def learning() -> Any:
        size = max(min(USUAL_SAMPLE_ROWS, SAMPLE_VALUES // max(width, 1)), MIN_SAMPLE_ROWS)
        sample = gather_sample(runner, "columns", blocks, size, seed=0)
        return task(learn_rules, sample.rows, n_rows=len(blocks), options=options)

    work = store.get_or_compute(RULES, (fingerprint, options), learning)
    rules: Rules = runner.fetch(runner.persist_pass("columns", work).value)[0]
    return rules


def prepared(rules: Rules, blocks: da.Array) -> da.Array:
    like = (np.ma.empty if rules.skips else np.empty)((0, rules.width))
    return map_with_starts(_prepare, blocks, shared(rules), like=like)


def _prepare(start: int, block: Any, rules: Rules) -> Any:
    return rules(start, block)


def frame_blocks(frame: Any, places: Sequence[int], width: int) -> da.Array:
    """Return these columns of a pandas, polars or dask dataframe, as blocks of Arrow tables."""
    if not hasattr(frame, "iloc"):
        table = frame.to_arrow().select(list(places))
        return lazy_blocks(_FrameRows(table), block_rows((len(table), width)))
    frame = frame.iloc[:, list(places)]
    if not is_dask_frame(frame):
        return lazy_blocks(_FrameRows(frame), block_rows((len(frame), width)))
    heights = frame.map_partitions(len).compute().tolist()
    parts, name = frame.to_delayed(), f"table-{uuid.uuid4().hex}"
    filled = [part for part, height in zip(parts, heights, strict=True) if height] or parts[:1]
    layer: Any = {(name, place): (_as_table, part.key) for place, part in enumerate(filled)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=filled[:1])
    return da.Array(graph, name, (tuple(filter(None, heights)) or (0,),), meta=np.empty(0, object))


class _FrameRows:
    ndim, dtype = 1, np.dtype(object)

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, (len(frame),)

    def __getitem__(self, index: tuple[slice]) -> Any:
        is_arrow = isinstance(self.frame, pa.Table)
        return self.frame[index[0]] if is_arrow else _as_table(self.frame.iloc[index[0]])


def _as_table(frame: Any) -> Any:
    columns = [as_arrow(column) for _, column in frame.items()]
    return pa.table(columns, names=list(map(str, frame.columns)))
