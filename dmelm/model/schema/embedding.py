"""The stored records of embeddings."""

from dmelm.kernels.balance import Balance
from dmelm.kernels.embedding.blend import Blend
from dmelm.kernels.embedding.density_trust import DensityTrust
from dmelm.kernels.embedding.members import Network
from dmelm.kernels.embedding.repeats import RepeatedRows, TrustWithRepeats
from dmelm.kernels.embedding.trust import Trust
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex
from dmelm.model.embedding import Embedder, Ensemble, FitSummary, LTSAResult, Manifold
from dmelm.model.schema import atlas

RECORDS: dict[str, tuple[type, str]] = atlas.RECORDS | {
    "manifold": (Manifold, "embedder: embedder; "
        "trust: trust | density_trust | trust_with_repeats; "
        "inverse: network | blend; landmarks: float[n, d]; landmark_embedding: float[n, m]; "
        "summary: fit_summary; atlas: atlas | none; correction: batch_correction | none"),
    "fit_summary": (FitSummary, "layout: str; sample_size: int; n_neighbors: int; "
        "intrinsic_dimension: int; member_weights: float list; manifold_penalty: float; "
        "distortion: float; trustworthiness: float; inverse_error: float"),
    "embedder": (Embedder, "projection: projection; map: ensemble | blend; origin: float[m]"),
    "projection": (Projection, "mean: float[columns]; scale: float[columns] | none; "
        "axes: float[chosen, d] | none; unit_rows: bool; balance: balance | none; "
        "columns: int[chosen] | none"),
    "balance": (Balance, "centres: float[columns]; spreads: float[columns]; "
        "weights: float[columns]; squeezed: int[_]; knee: float"),
    "ensemble": (Ensemble, "networks: network list; weights: float list; dtype: str"),
    "network": (Network, "units: random_units | gaussian_units; readout: readout"),
    "blend": (Blend, "landmarks: float[n, d]; coordinates: float[n, m]; deviation: float; "
        "reach: float; n_active: int; n_rounds: int; sharpness: float; floor: float; "
        "index: region_index | none; slopes: float[n, d, m] | none; extrapolation: float"),
    "region_index": (RegionIndex, "points: float[n, d]; regions: int[n] | none; "
        "centres: region_index | none; n_probes: int"),
    "trust": (Trust, "projection: projection; anchors: float[n, d]; tangents: float[n, m, d]; "
        "radii: float[n]; quantiles: float[levels]; within_patch: float; scales: float[n] | none; "
        "index: region_index | none"),
    "density_trust": (DensityTrust, "projection: projection; index: region_index; means: float[n]; "
        "spreads: float[n]; quantiles: float[levels]; n_neighbors: int; tolerance: float; "
        "n_nearest: int; residual_weight: float"),
    "trust_with_repeats": (TrustWithRepeats, "others: trust | density_trust; "
        "repeated: repeated_rows"),
    "repeated_rows": (RepeatedRows, "directions: float[_, k]; signatures: float[_, k]; "
        "tolerance: float"),
    "ltsa": (LTSAResult, "embedding: float[n, m]; labels: int[n]; eigenvalues: float[m]; "
        "residuals: float[m]; n_copies: int"),
}  # fmt: skip
