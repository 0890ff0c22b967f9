"""The stored records of an estimator, and of what embeddings and predictors share."""

from dmelm.kernels.layers import KernelUnits, NormalizedGaussians, RandomUnits
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.readout import Readout
from dmelm.model.estimator import SavedEstimator

RECORDS: dict[str, tuple[type, str]] = {
    "estimator": (SavedEstimator, "name: str; parameters: map; n_features: int | none; "
        "feature_names: str list | none; "
        "state: manifold | ltsa | predictor | table_model | preprocessor | none; "
        "axes: axis list; preprocessor: estimator | none; output: str | none; "
        "batch_column: str | none; profile: profile | none; wide_layer: wide_layer | none"),
    "axis": (Axis, "name: str; labels: str list"),
    "random_units": (RandomUnits, "weights: float[inputs_and_bias, units]; activation: str"),
    "kernel_units": (KernelUnits, "exemplars: float[units, d]; kernel: str; centre: float[d]; "
        "length: float"),
    "gaussian_units": (NormalizedGaussians, "centres: float[units, d]; deviations: float[units]"),
    "readout": (Readout, "coefficients: float[units, outputs]; intercept: float[outputs]"),
}  # fmt: skip
