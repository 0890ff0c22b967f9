"""What each stage of an embedding needs of a worker's memory."""

from dataclasses import replace

from dmelm.engine.memory import SOLVE_MATRICES, Blocks, Need
from dmelm.engine.passes import results_held
from dmelm.engine.running import Capacity
from dmelm.kernels.embedding.axes import MAX_COVARIANCE_COLUMNS
from dmelm.kernels.embedding.covariance import TILE_ROWS
from dmelm.kernels.embedding.landmarks import USUAL_COUNTS
from dmelm.kernels.embedding.limits import MIN_LANDMARKS
from dmelm.kernels.embedding.members import SCALES, WIDE
from dmelm.kernels.embedding.quality import VALIDATION_ROWS
from dmelm.kernels.embedding.variable_columns import MAX_EMPTY_COLUMNS
from dmelm.stages.atlas.memory import batch_needs, marker_need
from dmelm.stages.embedding.spec import ManifoldSpec, n_whole_rows, sample_size

# The sparse factor of exact LTSA, as measured at a million rows.
LTSA_BYTES_PER_ROW = 10_000
# For each of many landmarks, beside its point: its patch's share of the factor, or its affinities.
REGION_BYTES, AFFINITY_BYTES = 6000, 1350
# For each coordinate in t-SNE: its value, velocity, gain and forces, and copies in float64.
COORDINATE_BYTES = 65
# The graph for Leiden, with its copies while it is coarsened. On a worker with one thread, most of
# those copies use the memory that t-SNE takes before or after.
CLUSTERING_BYTES, CLUSTERING_IN_TURN_BYTES = 1700, 900
# Copies of the points: gathered, shuffled, in the index's table, and on their way to storage.
POINT_COPIES = 5
# The sums, their rounded copy with its steps, and the solver's matrices.
EIGENVECTOR_MATRICES = 6
COMPILER_BYTES = 120_000_000
# A refusal suggests no smaller sample than this.
MIN_SAMPLE_ROWS = 500


def embedding_needs(
    blocks: Blocks, spec: ManifoldSpec, capacity: Capacity, has_batches: bool = False
) -> list[Need]:
    """Return each stage's need, from shapes alone: before any row is read, and so for any plan."""
    *fitting, applying = _sample_needs(blocks, spec)
    width = min(blocks.n_columns, spec.most_axes())
    needs = [*fitting, *_landmark_needs(blocks, capacity, spec, width)]
    if has_batches:
        needs += batch_needs(blocks, width)
    if spec.clusters:
        needs.append(marker_need(blocks))
    return [*needs, applying]


def lighter_specs(n_rows: int, n_columns: int, spec: ManifoldSpec) -> dict[str, ManifoldSpec]:
    """Return settings that need less memory, by the command's flags for them, the mildest first."""
    lighter = {"--landmarks auto": replace(spec, every_row=False)} if spec.every_row else {}
    size = sample_size(n_rows, n_columns, spec, values_per_row=1)
    while (size := size // 2) >= MIN_SAMPLE_ROWS:
        lighter[f"--set sample_size={size}"] = replace(spec, sample_size=size)
    return lighter


def _sample_needs(blocks: Blocks, spec: ManifoldSpec) -> list[Need]:
    """Return the needs of the stages that work on the sample, and last that of applying the map."""
    size = sample_size(blocks.n_rows, blocks.n_columns, spec, blocks.values_per_row)
    n_whole, is_exact = n_whole_rows(size, blocks.n_columns, spec), spec.every_row
    reduces = spec.reduces(blocks.n_columns)
    if not reduces:
        # Such rows are made dense.
        blocks = replace(blocks, values_per_row=None)
    n_landmarks = size if is_exact else min(spec.n_landmarks or USUAL_COUNTS[0], size)
    n_components, n_hidden = spec.n_components or 1, spec.n_hidden or min(WIDE, size)
    # Not all the memory that the sample's components took is given back.
    width, sample = blocks.n_columns, 3 * blocks.bytes_of(n_whole) // 2
    validation = min(VALIDATION_ROWS, size)
    kept_axes = width if is_exact else min(width, spec.most_axes())
    points = 8 * size * kept_axes
    scored = 2 * validation * (blocks.values_per_row or width) + 3 * validation**2
    projection = 8 * scored + 3 * points
    layout = LTSA_BYTES_PER_ROW * n_landmarks + (0 if is_exact else 2 * 8 * n_landmarks**2)
    pilot, member = (
        8 * (SOLVE_MATRICES + 3) * units**2 + 2 * points
        for units in (min(n_hidden, WIDE), n_hidden)
    )
    return [
        blocks.sampling("sample", n_whole),
        *(_axes_needs(blocks, spec, sample) if reduces else ()),
        Need("projection", 1, projection, sample),
        Need("layouts", 8, layout + 2 * points, sample + points),
        Need("tuning", sum(map(len, SCALES.values())), pilot, sample + points),
        Need("members", 4, member, sample + points),
        blocks.applying(n_components, sample + points),
    ]


def _axes_needs(blocks: Blocks, spec: ManifoldSpec, sample: int) -> list[Need]:
    """Return the needs of a pass for the principal axes, and of the step after it.

    The columns are not chosen yet, so these are for the most that may be.
    """
    width = min(blocks.n_columns, spec.max_features or blocks.n_columns)
    if blocks.values_per_row and not spec.max_features:
        width = min(width, MAX_EMPTY_COLUMNS)
    square = min(width, MAX_COVARIANCE_COLUMNS) ** 2
    if width > MAX_COVARIANCE_COLUMNS and not spec.may_choose_columns(blocks.n_columns):
        square = 0
    result = 8 * (max(square, 2 * width * spec.most_axes()) + 2 * blocks.n_columns)
    tile_width = min(width, MAX_COVARIANCE_COLUMNS) if blocks.values_per_row else blocks.n_columns
    tile = 2 * 8 * min(TILE_ROWS, blocks.height, blocks.n_rows) * tile_width
    # A thread holds the results that wait to be added, and one that it is making.
    summing = blocks.reading_bytes + tile + (min(results_held(result), blocks.count) + 1) * result
    return [
        Need("axes", blocks.count, summing, sample),
        Need("eigenvectors", 1, EIGENVECTOR_MATRICES * result, sample),
    ]


def graph_bytes(n_components: int) -> int:
    """Return what t-SNE needs for each landmark, beside its point."""
    return AFFINITY_BYTES + COORDINATE_BYTES * n_components


def cluster_bytes(spec: ManifoldSpec, capacity: Capacity) -> int:
    """Return what finding clusters beside t-SNE adds for each landmark."""
    if not spec.clusters:
        return 0
    return CLUSTERING_BYTES if capacity.threads > 1 else CLUSTERING_IN_TURN_BYTES


def many_landmarks(stage: str, count: int, width: int, each: int) -> Need:
    """Return the need of a layout of `count` landmarks of `width` columns and `each` more bytes."""
    return Need(stage, 1, count * each, COMPILER_BYTES + POINT_COPIES * 4 * count * width, True)


def most_that_fit(capacity: Capacity, wanted: int, width: int, each: int) -> int:
    """Return `wanted`, halved until a layout of that many landmarks fits a worker."""
    while wanted >= 2 * MIN_LANDMARKS and not many_landmarks("", wanted, width, each).fits(
        capacity
    ):
        wanted //= 2
    return wanted


def _landmark_needs(
    blocks: Blocks, capacity: Capacity, spec: ManifoldSpec, width: int
) -> list[Need]:
    """Return the needs of the stages that take landmarks from every row."""
    max_landmarks = spec.max_landmarks
    each = graph_bytes(spec.n_components or 1) + cluster_bytes(spec, capacity)
    n_rows = min(most_that_fit(capacity, max_landmarks, width, each), blocks.n_rows)
    n_regions = most_that_fit(capacity, min(max_landmarks, blocks.n_rows // 4), width, REGION_BYTES)
    reading = blocks.reading_bytes + 3 * 8 * width * blocks.height
    return [
        Need("gather", blocks.count, reading, 3 * 4 * width * n_rows, is_optional=True),
        many_landmarks("clusters", n_rows, width, each),
        many_landmarks("regions", n_regions, width, REGION_BYTES),
    ]
