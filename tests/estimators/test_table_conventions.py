"""scikit-learn's checks of `Regressor` and `Classifier`."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dmelm import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def expected_failures(_estimator):
    reason = "the held-out fold and the evidence go by rows, so repeating one differs from a weight"
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@pytest.mark.slow
@parametrize_with_checks(
    [Regressor(), Classifier(), Regressor(additive=True), Classifier(additive=True)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
