"""The stored format of models. It alone decides what is written, and what is accepted.

Any change to a released version needs a new `FORMAT_VERSION`, and a step in `migrations.py`.
"""

import re
from collections.abc import Mapping
from functools import cache
from numbers import Integral, Real
from types import NoneType
from typing import Any

import numpy as np

from dmelm.kernels.cells import CellIndex
from dmelm.kernels.embedding.blend import Blend
from dmelm.kernels.embedding.candidates import Candidate
from dmelm.kernels.embedding.diagnostics import Diagnostics
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.members import Hyperparameters, Network
from dmelm.kernels.embedding.trust import DensityTrust, Trust
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import KernelUnits, NormalizedGaussians, RandomUnits
from dmelm.kernels.moments import Moments
from dmelm.kernels.prediction.bounds import Bounds, Extent
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.curves import Curves
from dmelm.kernels.prediction.density import Density
from dmelm.kernels.prediction.descriptions import KernelLayer, RandomLayer
from dmelm.kernels.prediction.experts import Experts, Partition
from dmelm.kernels.prediction.intervals import Intervals
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.prediction.targets import Classes, Labels, Values
from dmelm.kernels.prediction.tuning import Design
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.dates import Dates
from dmelm.kernels.preprocessing.factors import Factor
from dmelm.kernels.preprocessing.imputer import Imputer
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.projection import Projection
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import Tally
from dmelm.kernels.tsqr import TSQR
from dmelm.model.embedding import Embedder, Ensemble, LTSAResult, Manifold, Search
from dmelm.model.estimator import SavedEstimator
from dmelm.model.prediction import Machine, Predictor, Stream
from dmelm.model.preprocessing import Categories, Numbers, Rules

FORMAT_VERSION = 2

# Each record's tag, its class, and its fields with their types. docs/formats.md explains the types.
SCHEMA: dict[str, tuple[type, str]] = {
    "estimator": (SavedEstimator, "name: str; parameters: map; n_features: int | none; "
        "feature_names: str list | none; state: manifold | ltsa | predictor | preprocessor | none; "
        "axes: axis list"),
    "axis": (Axis, "name: str; labels: str list"),
    "random_units": (RandomUnits, "weights: float[inputs_and_bias, units]; activation: str"),
    "kernel_units": (KernelUnits, "exemplars: float[units, d]; kernel: str; centre: float[d]; "
        "length: float"),
    "gaussian_units": (NormalizedGaussians, "centres: float[units, d]; deviations: float[units]"),
    "readout": (Readout, "coefficients: float[units, outputs]; intercept: float[outputs]"),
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
        "index: cell_index | none; slopes: float[n, d, m] | none; extrapolation: float"),
    "cell_index": (CellIndex, "points: float[n, d]; cells: int[n] | none; "
        "centres: cell_index | none; n_probes: int"),
    "trust": (Trust, "projection: projection; anchors: float[n, d]; tangents: float[n, m, d]; "
        "radii: float[n]; quantiles: float[levels]; within_patch: float; scales: float[n] | none; "
        "index: cell_index | none"),
    "density_trust": (DensityTrust, "projection: projection; index: cell_index; means: float[n]; "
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
    "predictor": (Predictor, "machines: machine list; weights: float list; "
        "targets: values | labels; links: link list; noise: float[outputs]; dtype: str; "
        "stream: stream | none; bounds: bounds | none; intervals: intervals list | none; "
        "importances: float[columns] | none; density: density | none; experts: experts | none"),
    "experts": (Experts, "partition: partition; coefficients: float[units, outputs]"),
    "partition": (Partition, "axes: float[columns, d]; centres: float[cells, d]; "
        "points: float[n, d]; members: int[units]; starts: int[_]; lengths: float[cells]; "
        "kernel: str; n_blended: int"),
    "bounds": (Bounds, "ordinary: extent; inputs: extent; reach: extent; scores: extent | none; "
        "trend: float[columns, outputs] | none; floor: float[outputs] | none"),
    "extent": (Extent, "low: float[d]; high: float[d]"),
    "intervals": (Intervals, "columns: int[_]; log_size: curves; ratios: float[n]; "
        "levels: float[n]"),
    "curves": (Curves, "knots: float[d, k]; heights: float[d, k, outputs]"),
    "density": (Density, "centres: float[n, d]; quantiles: float[levels]"),
    "machine": (Machine, "design: design; readout: readout; alpha: float"),
    "design": (Design, "stack: stack; layers: any list; rounds: int"),
    "random_layer": (RandomLayer, "n_hidden: int | str; activation: str; scale: float | str; "
        "weights: str"),
    "kernel_layer": (KernelLayer, "n_hidden: int | str; kernel: str; scale: float | str"),
    "stack": (Stack, "scaling: scaling; relevance: float[d, d] | none; layers: any list; "
        "direct_links: bool; link_weight: float"),
    "scaling": (Scaling, "mean: float[d]; deviation: float[d]; tailed: int[t]; origins: float[t]; "
        "knees: float[t]; tailed_mean: float[t]; tailed_deviation: float[t]"),
    "values": (Values, "spreads: float[outputs]; is_flat: bool"),
    "labels": (Labels, "outputs: classes list; is_flat: bool"),
    "classes": (Classes, "labels: any list; dtype: str"),
    "link": (Link, "sharpness: float; floor: float; power: float"),
    "stream": (Stream, "total: tally; n_rows: int; validation: examples"),
    "tally": (Tally, "kept: moments | tsqr; fold: moments | tsqr"),
    "moments": (Moments, "n_hidden: int; weight: float; mean: float[w]; cross: float[w, w]"),
    "tsqr": (TSQR, "n_hidden: int; factor: float[rows, w]"),
    "examples": (Examples, "rows: float[n, d]; targets: float[n, outputs]; weights: float[n]; "
        "aside: bool[n]"),
    "preprocessor": (Rules, "n_inputs: int; places: int[_]; numbers: numbers list; "
        "categories: categories list; left_out: str list list; spelling: spelling; "
        "imputer: imputer | none; normalize: str | none; skips: bool; dates: dates list; "
        "means: target_means | none"),
    "dates": (Dates, "name: str; layout: str; origin: float; cycles: int list; has_trend: bool"),
    "target_means": (TargetMeans, "factors: factor list; terms: int list list; keys: int[n]; "
        "means: float[n, targets]; is_capped: bool"),
    "factor": (Factor, "name: str; dates: dates | none; grain: str; step: int; period: int"),
    "numbers": (Numbers, "name: str; width: int | none; gaps: float"),
    "categories": (Categories, "name: str; labels: str list"),
    "spelling": (Spelling, "missing: str list; decimal: str | none; gaps: str list"),
    "imputer": (Imputer, "mean: float[d]; scale: float[d]; low: float[d]; high: float[d]; "
        "loadings: float[d, factors]; noise: float"),
}  # fmt: skip

TAGS = {kind: tag for tag, (kind, _) in SCHEMA.items()}
SCALARS: dict[str, Any] = {
    "str": str,
    "int": Integral,
    "float": Real,
    "bool": bool | np.bool_,
    "none": NoneType,
}
ARRAY_KINDS = {"float": "fiub", "int": "iu", "bool": "b"}


@cache
def fields_of(tag: str) -> Mapping[str, str]:
    """Return the names of a record's stored fields, with their types."""
    return dict(field.split(": ") for field in SCHEMA[tag][1].split("; "))


def check(record: Any) -> None:
    """Raise ValueError unless the record, and all that it holds, is as the schema declares."""
    tag, sizes = TAGS[type(record)], dict[str, int]()
    for name, declared in fields_of(tag).items():
        if not any(_is(getattr(record, name), kind, sizes) for kind in declared.split(" | ")):
            raise ValueError(f"the field {name} of its {tag} is no {declared}")


def _is(value: Any, kind: str, sizes: dict[str, int]) -> bool:
    """Return whether `value` has this type. `sizes` holds those of the axes met so far."""
    if kind in SCALARS:
        return isinstance(value, SCALARS[kind])
    if kind.endswith(" list"):
        return isinstance(value, tuple) and all(_is(item, kind[:-5], sizes) for item in value)
    if "[" in kind:
        element, *axes = re.findall(r"\w+", kind)
        if not isinstance(value, np.ndarray) or value.ndim != len(axes):
            return False
        named = [(axis, size) for axis, size in zip(axes, value.shape, strict=True) if axis != "_"]
        fits = all(sizes.setdefault(axis, size) == size for axis, size in named)
        return fits and value.dtype.kind in ARRAY_KINDS[element]
    if isinstance(value, dict | tuple):
        items = value.values() if isinstance(value, dict) else value
        return kind in ("any", "map") and all(_is(item, "any", sizes) for item in items)
    if type(value) in TAGS:
        check(value)
        return kind in ("any", TAGS[type(value)])
    return kind == "any"


def as_markdown() -> str:
    """Return the schema as the table in docs/formats.md."""
    rows = (f"| `{tag}` | {fields.replace(' | ', ' or ')} |" for tag, (_, fields) in SCHEMA.items())
    return "\n".join(["| record | fields |", "|---|---|", *rows]) + "\n"
