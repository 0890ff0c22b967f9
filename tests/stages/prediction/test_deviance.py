"""The deviance among a table model's scores, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

from dmelm import Regressor
from dmelm.estimators.base import fitted_record
from dmelm.stages.prediction.table import as_table
from dmelm.stages.prediction.validation import evaluate


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5)])
def test_the_weighted_deviance_is_in_the_units_of_the_target(rng, loss, power):
    X, weights = rng.normal(size=(300, 2)), rng.uniform(0.5, 2, 300)
    y = 10.0 * rng.poisson(np.exp(X[:, 0]))
    model = Regressor(additive=True, loss=loss, random_state=0).fit(X, y)
    scores = evaluate(fitted_record(model), as_table(X, y, weights, None, False)).scores
    expected = mean_tweedie_deviance(y, model.predict(X), sample_weight=weights, power=power)
    assert scores["deviance"] == pytest.approx(expected)
    assert scores["deviance"] < scores["constant_deviance"]
