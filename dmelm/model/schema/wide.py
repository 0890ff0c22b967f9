"""The stored records of a predictor's first layer for wide, mostly zero rows."""

from dmelm.kernels.prediction.wide_layer import Components, LearningState, UsedColumns, WideLayer

RECORDS: dict[str, tuple[type, str]] = {
    "wide_layer": (WideLayer, "n_columns: int; targets: values | labels; columns: used_columns; "
        "coefficients: float[used, scores]; intercept: float[scores]; components: components; "
        "state: learning_state"),
    "used_columns": (UsedColumns, "places: int[used]; counts: float[used]; means: float[used]; "
        "variances: float[used]; n_rows: int"),
    "components": (Components, "places: int[d]; axes: float[d, k]"),
    "learning_state": (LearningState, "precisions: float[_]; ridge: float; unit: float"),
}  # fmt: skip
