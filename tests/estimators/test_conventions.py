import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.utils import estimator_checks

import dmelm
from dmelm import LTSA, KernelLayer, ManifoldELM, RandomLayer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EMBEDDERS = [
    LTSA(n_neighbors=5),
    ManifoldELM(n_neighbors=5, layout="ltsa", n_hidden=20, n_members=2),
]
SMALL_STACK = (RandomLayer(20), KernelLayer(30, "gaussian", 1.0))
PREDICTORS = [
    dmelm.ELMRegressor(30, activation="tanh", weights="random"),
    dmelm.ELMClassifier(30, scale=1.0),
    dmelm.HFSRRegressor(30, scale=1.0),
    dmelm.HFSRClassifier(30, kernel="laplace"),
    dmelm.LLMRegressor(SMALL_STACK),
    dmelm.LLMClassifier(SMALL_STACK),
    dmelm.EnsembleRegressor(dmelm.ELMRegressor(30, scale=1.0), n_members=2),
    dmelm.EnsembleClassifier(dmelm.ELMClassifier(30, scale=1.0), n_members=2),
]


@pytest.mark.parametrize(
    "estimator", [EMBEDDERS[1], *PREDICTORS], ids=lambda estimator: type(estimator).__name__
)
def test_columns_are_found_by_name(estimator, rng):
    """This stands for scikit-learn's check of names, which wants another order to be refused."""
    frame = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "c"])
    model = clone(estimator).fit(frame, frame["a"] > 0)
    answer = getattr(model, "transform", None) or model.predict
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    reordered = frame[["c", "a", "b"]].assign(more=1)
    if is_classifier(model):
        answer = model.predict_proba
    # Picked columns lie otherwise in memory, where BLAS may round otherwise.
    np.testing.assert_allclose(answer(reordered), answer(frame), rtol=0, atol=1e-12)
    for wrong in (frame[["a", "b"]], frame.add_prefix("other_")):
        with pytest.raises(ValueError, match="is not a column of the input"):
            answer(wrong)


@estimator_checks.parametrize_with_checks([*EMBEDDERS, *PREDICTORS, dmelm.Preprocessor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_the_checks_of_names_and_outputs(check):
    check("ManifoldELM", EMBEDDERS[1])
