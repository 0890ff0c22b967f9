import pytest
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


@pytest.mark.parametrize("estimator", PREDICTORS, ids=lambda estimator: type(estimator).__name__)
def test_predictors_check_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@estimator_checks.parametrize_with_checks([*EMBEDDERS, *PREDICTORS, dmelm.Preprocessor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_the_checks_of_names_and_outputs(check):
    check("ManifoldELM", EMBEDDERS[1])
