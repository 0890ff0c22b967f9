"""What each stage of an embedding needs of a worker's memory."""

from dmelm.engine.memory import SOLVE_MATRICES, Blocks, Need
from dmelm.kernels.embedding.quality import VALIDATION_ROWS
from dmelm.kernels.projection import MAX_COVARIANCE_COLUMNS, USUAL_COMPONENTS

USUAL_LANDMARKS = 2500
# The sparse factor of exact LTSA, as measured at a million rows.
LTSA_BYTES_PER_ROW = 10_000


def embedding_needs(
    blocks: Blocks,
    sample_size: int,
    n_landmarks: int,
    n_components: int,
    n_hidden: int,
    is_exact: bool,
) -> list[Need]:
    """Return each stage's need. With `is_exact` every row is a landmark, in all its columns."""
    # Not all the memory that the sample's components took is given back.
    width, sample = blocks.n_columns, 3 * blocks.bytes_of(sample_size) // 2
    validation = min(VALIDATION_ROWS, sample_size)
    kept_axes = width if is_exact else min(width, max(USUAL_COMPONENTS, 4 * n_components))
    points = 8 * sample_size * kept_axes
    axes = 4 * width * (width if width <= MAX_COVARIANCE_COLUMNS else 2 * USUAL_COMPONENTS)
    projection = 8 * max(axes, 2 * validation * width + 3 * validation**2) + 3 * points
    layout = LTSA_BYTES_PER_ROW * n_landmarks + (0 if is_exact else 2 * 8 * n_landmarks**2)
    member = 8 * (SOLVE_MATRICES + 3) * n_hidden**2 + 2 * points
    return [
        blocks.sampling("sample", sample_size),
        Need("projection", 1, projection, sample),
        Need("layouts", 8, layout + 2 * points, sample + points),
        Need("members", 4, member, sample + points),
        blocks.applying(n_components, sample + points),
    ]
