"""The stored records of a table's model."""

from dmelm.kernels.tables.variables import Variable
from dmelm.model.tables import TableModel

RECORDS: dict[str, tuple[type, str]] = {
    "table_model": (TableModel, "variables: variable list; n_plain: int; "
        "targets: values | labels; loss: str; network: predictor"),
    "variable": (Variable, "name: str; column: str; kind: str; features: int list; "
        "labels: str list"),
}  # fmt: skip
