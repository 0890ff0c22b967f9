"""The stored records of a table's model."""

from dmelm.kernels.tables.axes import Axes
from dmelm.kernels.tables.blend import MemberBlend
from dmelm.kernels.tables.copies import KnownRows
from dmelm.kernels.tables.experts import AxisExperts
from dmelm.kernels.tables.variables import Variable
from dmelm.model.schema import additive
from dmelm.model.tables import TableModel, Typicality

RECORDS: dict[str, tuple[type, str]] = {
    "table_model": (TableModel, "variables: variable list; n_plain: int; "
        "targets: values | labels; additive: additive; experts: axis_experts | none; "
        "network: predictor | none; blends: member_blend list; bounds: bounds; "
        "means: float[features] | none; importances: float[columns] | none; "
        "intervals: intervals list; typicality: typicality | none; known: known_rows | none"),
    "known_rows": (KnownRows, "keys: int[n]; targets: float[n, outputs]; share: float"),
    "variable": (Variable, "name: str; column: str; kind: str; features: int list; "
        "labels: str list"),
    "axis_experts": (AxisExperts, "axes: axes; experts: experts"),
    "axes": (Axes, "variables: int[d]; starts: int[_]; knots: float[k]; heights: float[k]; "
        "missing: float[d]; is_label: bool[d]; places: int[d]"),
    "member_blend": (MemberBlend, "weights: float[members]; stretch: float; link: link | none; "
        "biases: float[classes] | none"),
    "typicality": (Typicality, "scaling: scaling; density: density"),
    **additive.RECORDS,
}  # fmt: skip
