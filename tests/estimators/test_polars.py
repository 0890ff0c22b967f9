"""A polars frame gives what the same pandas frame gives."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

from dmelm import ELMClassifier, ELMRegressor, Preprocessor


@pytest.fixture
def table(rng):
    return pd.DataFrame(
        {
            "size": np.where(rng.random(400) < 0.1, np.nan, rng.random(400)),
            "count": pd.array([None, *rng.integers(0, 9, 399)], "Int64"),
            "town": rng.choice([f"t{n}" for n in range(80)], 400),
            "kind": pd.Categorical(rng.choice(["a", "b", None], 400)),
            "sold": rng.random(400) < 0.5,
            "when": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 9000, 400), "h"),
            "vector": list(rng.random((400, 3))),
        }
    )


@pytest.mark.parametrize("encoding", ["onehot", "auto"])
def test_a_table_is_prepared_alike(table, encoding):
    frame, y = pl.from_pandas(table), table["town"].str[1:].astype(float)
    model = Preprocessor(encoding=encoding).set_output(transform="polars")
    features = model.fit_transform(frame, pl.from_pandas(y))
    twin = Preprocessor(encoding=encoding)
    np.testing.assert_array_equal(features, twin.fit_transform(table, y))
    assert features.columns == list(twin.get_feature_names_out())
    shuffled = frame[::-1, ::-1].with_columns(pl.col("kind").cast(pl.String))
    np.testing.assert_array_equal(twin.transform(shuffled), twin.transform(table)[::-1])


@pytest.mark.parametrize(("kind", "target"), [(ELMRegressor, "sold"), (ELMClassifier, "town")])
def test_predictions_are_alike(table, kind, target):
    def predicted(frame):
        model = make_pipeline(Preprocessor(drop=target), kind(10, random_state=0))
        return model.fit(frame, frame[target]).predict(frame)

    np.testing.assert_array_equal(predicted(pl.from_pandas(table)), predicted(table))


def test_columns_in_another_order_are_matched(rng):
    frame = pl.DataFrame(rng.random((50, 2)), ["a", "b"])
    model = ELMRegressor(5, random_state=0).fit(frame, frame["a"])
    np.testing.assert_array_equal(model.predict(frame["b", "a"]), model.predict(frame))
