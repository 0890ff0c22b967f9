"""What `embed` gathers once its output is written: the markers, and all that its report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
from dask.delayed import Delayed

from dmelm.engine.rows import Rows, as_rows
from dmelm.engine.running import Runner, task
from dmelm.engine.sample import gather_sample
from dmelm.engine.subset import complete_rows
from dmelm.estimators.base import fitted_record
from dmelm.estimators.manifold import manifold_spec, search_record
from dmelm.jobs.features import Features
from dmelm.kernels.arrays import Array, dense
from dmelm.kernels.atlas.markers import Markers
from dmelm.kernels.embedding.strata import ColumnKey
from dmelm.kernels.preprocessing.normalization import COUNT_TOTAL
from dmelm.kernels.sample import Sample
from dmelm.model.embedding import Manifold
from dmelm.model.preprocessing import Rules
from dmelm.report.contrasts import contrasts
from dmelm.report.interactive_map import MapContent
from dmelm.report.map_columns import ColumnSpelling, MapColumn, map_column
from dmelm.report.pages import embedding_report
from dmelm.stages.atlas.comparison import compare_batches
from dmelm.stages.embedding.describing import describe_rows
from dmelm.stages.embedding.drawing import draw_rows, single_columns
from dmelm.stages.embedding.recall import is_too_large, recall_of
from dmelm.stages.embedding.row_diagnostics import row_diagnostics
from dmelm.stages.embedding.sample import first_pass
from dmelm.stages.embedding.spec import n_whole_rows
from dmelm.stages.embedding.table_columns import table_columns
from dmelm.stages.preprocessing.reading import read
from dmelm.storage.names import kept_names
from dmelm.storage.outputs import Output
from dmelm.storage.retries import retried
from dmelm.storage.work import WorkStore

SCALES = {
    None: "in the input's units",
    "l2": "after each row is scaled to length 1",
    "log1p": f"log-normalised: log(1 + counts per {COUNT_TOTAL:,})",
}


@dataclass(frozen=True)
class Embedded:
    """A fitted `model`, its input, and the finished `output`, for which `key` stands.

    `inputs` are the projected rows that the fit kept, or else the `rows` themselves. `points` are
    those after any correction for their `batch`. `manifold` is the model's, changed to take them,
    and `held` is the workers' copy of it.
    """

    model: Any
    features: Features
    rows: Rows
    inputs: Rows
    points: Rows
    batch: da.Array | None
    manifold: Manifold
    held: Delayed
    output: Output
    key: str
    store: WorkStore

    def read(self, name: str) -> da.Array:
        array: da.Array = retried(self.output.path, read, self.output.path, name)
        return array

    def sample(self, rows: Rows) -> Delayed:
        """Return a `Sample` of `rows` or `points`, at the places of the fit's whole rows."""
        spec = replace(manifold_spec(self.model), columns=table_columns(self.features.rules))
        size = n_whole_rows(self.model.sample_size_, self.rows.n_columns, spec)
        usable = complete_rows(rows, self.store)[0]
        if rows is not self.rows:
            return gather_sample(rows.runner, "report", usable.array, size, spec.seed)
        # The fit has stored this one.
        drawn = first_pass(usable, size, spec, self.store, "report")
        sample: Delayed = drawn.value.sample
        return sample


def gather_map(
    run: Embedded, colors: Sequence[str], batches: Sequence[str], kept: Sequence[str]
) -> tuple[MapContent, Markers | None]:
    """Return the map with these columns of the input, and the markers of the default clusters."""
    named, spellings = _named_columns(run, colors, batches, kept)
    levels, default = dict[int, da.Array](), 0
    if hasattr(run.model, "n_clusters_"):
        clusters, default = run.read("cluster_levels"), run.model.default_level_
        levels = {level: clusters[:, level] for level in range(clusters.shape[1])}
    arrays = dict[ColumnKey, da.Array]([*named.items(), *levels.items()])
    drawing = draw_rows(Runner(), run.read("embedding"), arrays)

    rules, names = run.features.rules, run.features.feature_names
    # A gene marks a cluster by being high. In a table, a low value tells as much.
    both_ways = bool(rules and rules.columns and not rules.normalize)
    by_importance: dict[ColumnKey, da.Array] = {default: levels[default]} if levels else {}
    by_importance |= arrays
    markers, trust = describe_rows(
        run.rows, run.points, run.held, drawing, by_importance, run.store, run.key, both_ways
    )
    columns = {
        key: map_column(
            str(key),
            values,
            drawing.classes.get(key),
            spellings.get(key, ColumnSpelling()),
            contrasts(markers[key], names) if key in markers else None,
        )
        for key, values in drawing.columns.items()
    }
    content = MapContent(
        drawing,
        [columns[name] for name in named],
        next(iter(named)) if colors else None,
        [MapColumn("cluster", columns[level].classes, prefers_scale=False) for level in levels],
        default,
        trust,
        _units(rules, is_corrected=bool(batches)),
    )
    return content, markers.get(default)


def _named_columns(
    run: Embedded, colors: Sequence[str], batches: Sequence[str], kept: Sequence[str]
) -> tuple[dict[str, da.Array], dict[ColumnKey, ColumnSpelling]]:
    """Return the columns that flags name, the colours first, and how each is written."""
    source = run.features.input
    columns = {name: source.column(name) for name in (*colors, *batches, *kept)}
    taken = ["row", "trust", *(["cluster"] if hasattr(run.model, "n_clusters_") else [])]
    titles = kept_names([column.name for column in columns.values()], taken)
    arrays, spellings = {}, dict[ColumnKey, ColumnSpelling]()
    for name, column in columns.items():
        title = titles[column.name]
        arrays[title] = column.lazy() if name in (*colors, *batches) else column.kept()
        spellings[title] = ColumnSpelling(column.order, source.spelling, source.given.date_format)
    return single_columns(arrays), spellings


def _units(rules: Rules | None, is_corrected: bool) -> str:
    """Return a sentence on the scale of the markers' means."""
    parts = [f"Means are over all rows, {SCALES[rules.normalize if rules else None]}"]
    if rules and any(column.gaps for column in rules.numbers):
        parts.append("with gaps filled")
    if is_corrected:
        parts.append("before batches are corrected")
    labels = " A label's mean is its share of the rows." if rules and rules.categories else ""
    return f"{', '.join(parts)}.{labels}"


def measure_recall(run: Embedded, sample: Delayed) -> tuple[float, int]:
    """Return the map's neighbour recall, and the number of rows that were searched.

    Neighbours are those in the input, or with batches those among the corrected components. A large
    input is not read again: its sample stands for it. `sample` is that of the run's points.
    """
    manifold, runner = fitted_record(run.model), run.rows.runner
    measured = run.points if manifold.correction else run.rows
    rows, [coordinates], _ = complete_rows(measured, run.store, beside=[run.read("embedding")])
    if is_too_large(rows):
        drawn = sample if measured is run.points else run.sample(measured)
        placed = task(Manifold.__call__, run.held, sample.rows)
        found, placed = runner.fetch(drawn.rows, placed)
        rows, coordinates = as_rows(found, keep_sparse=True), as_rows(placed).array
    return recall_of(rows, manifold.embedder.projection, coordinates), rows.n_rows


def report_page(
    run: Embedded,
    summary: Mapping[str, Any],
    content: MapContent,
    sample: Delayed,
    image_shape: tuple[int, ...],
) -> str:
    """Return `report.html`. `sample` is that of the run's points."""
    manifold, search, runner = run.manifold, search_record(run.model), run.rows.runner
    assert search is not None
    [diagnostics] = runner.fetch(task(row_diagnostics, sample, run.held))
    images = batches = None
    if image_shape:
        rows = sample if run.points is run.rows else run.sample(run.rows)
        [images] = runner.fetch(task(_images, rows, diagnostics.places, shape=image_shape))
    if manifold.correction:
        batches = compare_batches(manifold, run.inputs, run.batch, run.store)
    return embedding_report(summary, search, content, diagnostics, batches, images)


def _images(sample: Sample, places: Array, shape: tuple[int, ...]) -> Array:
    return dense(sample.rows[places]).reshape(-1, *shape)
