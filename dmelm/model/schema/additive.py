"""The stored records of a table model's additive layer."""

from dmelm.kernels.tables.additive.layer import Additive
from dmelm.kernels.tables.additive.units import LabelUnits, NumberUnits, Term
from dmelm.kernels.tables.losses import Logistic, LogLink, Softmax, Squared

RECORDS: dict[str, tuple[type, str]] = {
    "additive": (Additive, "losses: any list; terms: term list; heights: float[units, scores]; "
        "centres: float[terms, scores]; baseline: float[scores]; shares: float[units]"),
    "term": (Term, "variables: int list; first: number_units | label_units; "
        "second: number_units | label_units | none; cells: int[_] | none"),
    "number_units": (NumberUnits, "features: int list; knots: float list; repeats: float list"),
    "label_units": (LabelUnits, "features: int list; size: int"),
    "squared_loss": (Squared, "floor: float | none"),
    "log_link": (LogLink, "power: float"),
    "logistic_loss": (Logistic, "n_targets: int"),
    "softmax_loss": (Softmax, "n_targets: int"),
}  # fmt: skip
