"""Learning a `Preprocessor`'s rules from a sample, and applying them to every block."""

from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner, shared, task
from dmelm.engine.sample import gather_sample
from dmelm.errors import InputError
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.inference import Options, learn_rules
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
