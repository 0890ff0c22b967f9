"""Learning a `Preprocessor`'s rules in one pass, and applying them to every block."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa

from dmelm.engine.passes import Pass, total
from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner, shared, task
from dmelm.engine.sparse_arrays import is_sparse
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, stacked
from dmelm.kernels.preprocessing import date_layouts
from dmelm.kernels.preprocessing.conversions import joined_tables
from dmelm.kernels.preprocessing.names import require_places
from dmelm.kernels.preprocessing.summaries import LabelCounts
from dmelm.kernels.preprocessing.values import Spelling, matches
from dmelm.kernels.randomness import sample_positions
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.inference import Options, learn_rules, summary_of
from dmelm.stages.preprocessing.layer_inputs import count_words, with_counted_words
from dmelm.storage.inputs.sparse_blocks import sparse_like
from dmelm.storage.work import Stage, WorkStore

# The sample has the usual number of rows, or fewer of a wide table, to fit in 32 MB.
USUAL_SAMPLE_ROWS, MIN_SAMPLE_ROWS = 20_000, 500
SAMPLE_VALUES = 2**22
RULES = Stage("rules", Rules)
# Some blocks' sampled rows, and the summary of all their rows.
Evidence = tuple[Any, Any]
# The `extreme_dates` of each column.
Extremes = list[tuple[str, ...]]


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
        positions = task(sample_positions, n_rows=len(blocks), size=size, seed=0)
        looking = partial(_evidence, options, size < len(blocks))
        evidence = Pass(looking, blocks, positions).reduce(runner, "columns", _joined)
        rules = task(_rules, evidence, n_rows=len(blocks), options=options)
        if not options.for_layers or size >= len(blocks):
            return rules
        return _with_all_words(runner, runner.fetch(rules)[0], blocks)

    work = store.get_or_compute(RULES, (fingerprint, options), learning)
    rules: Rules = runner.fetch(runner.persist_pass("columns", work).value)[0]
    return rules


def with_date_layouts(
    runner: Runner, rules: Rules, blocks: da.Array, date_format: str | None = None
) -> Rules:
    """Return the rules for a new table, whose columns of dates may be written in other layouts.

    One pass settles each column's layout from all its rows. `date_format` is the layout of the
    columns that it reads.
    """
    if not rules.dates or not len(blocks):
        return rules
    if date_format is not None:
        date_layouts.check_date_format(date_format)
    names = tuple(rule.name for rule in rules.dates)
    finding = Pass(partial(_extremes, names, rules.spelling), blocks)
    [extremes] = runner.fetch(finding.reduce(runner, "dates", _joined_extremes))
    # The fit's own pattern says nothing against a new table that is written in another way.
    if date_format is not None and all(rule.layout != date_format for rule in rules.dates):
        date_layouts.require_use(date_format, dict(zip(names, extremes, strict=True)))
    layouts = {}
    for rule, words in zip(rules.dates, extremes, strict=True):
        if date_format is not None and date_layouts.is_layout_of(date_format, words):
            layouts[rule.name] = date_format
        else:
            layouts[rule.name] = rule.layout_for(words)
    return rules.with_layouts(layouts)


def prepared(rules: Rules, blocks: da.Array) -> da.Array:
    """Return the lazy features of blocks whose dates are written as the rules say."""
    like = (np.ma.empty if rules.skips else np.empty)((0, rules.width))
    if is_sparse(blocks):
        like = sparse_like(rules.width)
    return map_with_starts(_prepare, blocks, shared(rules), like=like)


def _prepare(start: int, block: Any, rules: Rules) -> Any:
    return rules(start, block)


def _evidence(
    options: Options, summarizes: bool, start: int, block: Any, positions: Array
) -> Evidence:
    first, last = np.searchsorted(positions, [start, start + block.shape[0]])
    rows = positions[first:last] - start
    sample = block.take(rows) if isinstance(block, pa.Table) else block[rows]
    return sample, summary_of(block, options) if summarizes else None


def _joined(*parts: Evidence) -> Evidence:
    samples, summaries = map(list, zip(*parts, strict=True))
    sample = joined_tables(samples) if isinstance(samples[0], pa.Table) else stacked(samples)
    return sample, None if summaries[0] is None else total(*summaries)


def _rules(evidence: Evidence, n_rows: int, options: Options) -> Rules:
    sample, summary = evidence
    return learn_rules(sample, n_rows, options, summary)


def _with_all_words(runner: Runner, rules: Rules, blocks: da.Array) -> Any:
    """Return a task for the rules, after a pass that counts words if any column holds texts."""
    if not (rules.layer_inputs and rules.layer_inputs.words):
        return shared(rules)
    counts = Pass(partial(count_words, rules), blocks).reduce(runner, "words", _added_counts)
    return task(with_counted_words, shared(rules), counts)


def _added_counts(*parts: list[LabelCounts]) -> list[LabelCounts]:
    return [total(*column) for column in zip(*parts, strict=True)]


def _extremes(names: Sequence[str], spelling: Spelling, _start: int, table: Any) -> Extremes:
    extremes = Extremes()
    for place in require_places(names, table.column_names, "the model's column"):
        cells = table[place]
        words = spelling.words(cells[:0] if pa.types.is_temporal(cells.type) else cells)
        # A word with no digit is a mistake in any layout, and `Dates.seconds` names its row.
        extremes.append(date_layouts.extreme_dates(words.filter(matches(words, r"\d"))))
    return extremes


def _joined_extremes(*parts: Extremes) -> Extremes:
    return [date_layouts.joined_extremes(*column) for column in zip(*parts, strict=True)]
