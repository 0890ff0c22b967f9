import pytest
from sklearn.utils import estimator_checks

from dmelm import LTSA, ManifoldELM

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EMBEDDERS = [LTSA(n_neighbors=5), ManifoldELM(n_neighbors=5, n_hidden=20, n_members=2)]


@estimator_checks.parametrize_with_checks(EMBEDDERS)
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
