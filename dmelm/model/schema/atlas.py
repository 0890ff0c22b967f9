"""The stored records of atlases."""

from dmelm.kernels.atlas.clusters import Clusters
from dmelm.kernels.atlas.correction import BatchOffsets, Centres
from dmelm.model.atlas import Atlas, BatchCorrection

RECORDS: dict[str, tuple[type, str]] = {
    "atlas": (Atlas, "index: region_index; positions: int[n]; clusters: clusters | none"),
    "clusters": (Clusters, "labels: int[levels, n]; resolutions: float list; "
        "stabilities: float list; default_level: int"),
    "batch_correction": (BatchCorrection, "projection: projection; names: str list; "
        "counts: int[b]; centres: batch_centres; batches: batch_offsets"),
    "batch_centres": (Centres, "directions: float[k, _]; height: float; means: float[k, d]; "
        "shares: float[k]"),
    "batch_offsets": (BatchOffsets, "shifts: float[b, d]; weights: float[b, k]; "
        "offsets: float[b, k, d]"),
}  # fmt: skip
