"""The stored records of regressors and classifiers."""

from dmelm.kernels.examples import Examples
from dmelm.kernels.moments import Moments
from dmelm.kernels.prediction.bounds import Bounds, Extent
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.city_block import CityBlock
from dmelm.kernels.prediction.curves import Curves
from dmelm.kernels.prediction.density import Density
from dmelm.kernels.prediction.descriptions import KernelLayer, RandomLayer
from dmelm.kernels.prediction.experts import Experts, Partition
from dmelm.kernels.prediction.intervals import Intervals
from dmelm.kernels.prediction.rare_values import RareValues
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.prediction.stack import Design, Stack
from dmelm.kernels.prediction.targets import Classes, Labels, Values
from dmelm.kernels.prediction.widening import ErrorQuantiles, LaterWidening, UnseenWidening
from dmelm.kernels.ridge import SufficientStatistics
from dmelm.kernels.tsqr import TSQR
from dmelm.model.prediction import Machine, Predictor, Stream

RECORDS: dict[str, tuple[type, str]] = {
    "predictor": (Predictor, "machines: machine list; weights: float list; "
        "targets: values | labels; links: link list; noise: float[outputs]; dtype: str; "
        "stream: stream | none; bounds: bounds | none; intervals: intervals list | none; "
        "importances: float[columns] | none; density: density | none; experts: experts | none"),
    "experts": (Experts, "partition: partition; coefficients: float[units, outputs]"),
    "partition": (Partition, "axes: float[columns, d]; centres: float[regions, _]; "
        "points: float[n, d]; members: int[units]; starts: int[_]; lengths: float[regions]; "
        "kernel: str; n_blended: int; city_block: city_block | none"),
    "city_block": (CityBlock, "caps: float[d]"),
    "bounds": (Bounds, "ordinary: extent; inputs: extent; reach: extent; scores: extent | none; "
        "trend: float[columns, outputs] | none; floor: float[outputs] | none"),
    "extent": (Extent, "low: float[d]; high: float[d]"),
    "intervals": (Intervals, "columns: int[_]; log_size: curves; ratios: float[n]; "
        "levels: float[n]; later: later_widening | none; unseen: unseen_widening | none"),
    "later_widening": (LaterWidening, "feature: int; last: float; horizon: float; "
        "errors: error_quantiles"),
    "unseen_widening": (UnseenWidening, "features: int[d]; factors: float[d]; known: float[_]; "
        "errors: error_quantiles"),
    "error_quantiles": (ErrorQuantiles, "sizes: float[n]; levels: float[n]"),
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
        "knees: float[t]; tailed_mean: float[t]; tailed_deviation: float[t]; "
        "rare: rare_values | none"),
    "rare_values": (RareValues, "usual: extent; columns: int[r]; starts: float[r]; "
        "stops: float[r]; height: float"),
    "values": (Values, "spreads: float[outputs]; is_flat: bool"),
    "labels": (Labels, "outputs: classes list; is_flat: bool"),
    "classes": (Classes, "labels: any list; dtype: str"),
    "link": (Link, "sharpness: float; floor: float; power: float"),
    "stream": (Stream, "total: statistics; n_rows: int; validation: examples"),
    "statistics": (SufficientStatistics, "kept: moments | tsqr; fold: moments | tsqr"),
    "moments": (Moments, "n_hidden: int; weight: float; mean: float[w]; cross: float[w, w]"),
    "tsqr": (TSQR, "n_hidden: int; factor: float[rows, w]"),
    "examples": (Examples, "rows: float[n, d]; targets: float[n, outputs]; weights: float[n]; "
        "is_validation: bool[n]"),
}  # fmt: skip
