"""The stored records of embeddings."""

from dmelm.kernels.embedding.blend import Blend
from dmelm.kernels.embedding.candidates import Candidate
from dmelm.kernels.embedding.diagnostics import Diagnostics
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.members import Hyperparameters, Network
from dmelm.kernels.embedding.trust import DensityTrust, Trust
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex
from dmelm.model.embedding import Embedder, Ensemble, LTSAResult, Manifold, Search

RECORDS: dict[str, tuple[type, str]] = {
    "manifold": (Manifold, "embedder: embedder; trust: trust | density_trust; "
        "inverse: network | blend; inverse_error: float; landmarks: float[n, d]; "
        "landmark_embedding: float[n, m]; search: search; hyperparameters: hyperparameters; "
        "diagnostics: diagnostics"),
    "embedder": (Embedder, "projection: projection; ensemble: ensemble; origin: float[m]"),
    "projection": (Projection, "mean: float[columns]; scale: float[columns] | none; "
        "axes: float[columns, d] | none; unit_rows: bool"),
    "ensemble": (Ensemble, "networks: network list | blend list; weights: float list; "
        "errors: float list; error: float; dtype: str"),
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
        "spreads: float[n]; quantiles: float[levels]; n_neighbors: int; tolerance: float"),
    "search": (Search, "sample_size: int; dimension: dimension; chosen: candidate; "
        "candidates: candidate list; notes: str list"),
    "dimension": (Dimension, "estimate: int; rule: str; landmark_counts: int list; "
        "spectra: float[_] list"),
    "candidate": (Candidate, "layout: str; n_landmarks: int; seeding: str; n_neighbors: int; "
        "n_vectors: int; n_connected: int; n_outliers: int; thickness: float; distortion: float; "
        "trustworthiness: float; keeps_distances: bool; recall: float | none; "
        "group_recall: float | none"),
    "hyperparameters": (Hyperparameters, "units: str; n_hidden: int; scale: float; "
        "manifold_penalty: float"),
    "diagnostics": (Diagnostics, "trustworthiness: float; pca_trustworthiness: float; n_rows: int; "
        "n_neighbors: int; warnings: str list"),
    "ltsa": (LTSAResult, "embedding: float[n, m]; labels: int[n]; eigenvalues: float[m]; "
        "residuals: float[m]; n_copies: int"),
}  # fmt: skip
