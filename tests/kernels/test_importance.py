"""Importances are not fooled by near-copies whose large effects cancel."""

import numpy as np
import pytest

from dmelm import ELMRegressor


@pytest.mark.parametrize("n_useless", [0, 300], ids=["permuted", "linearised"])
def test_near_copies_share_what_they_do_together(rng, n_useless):
    a, b, noise = rng.normal(size=(3, 1500))
    rows = np.c_[a, b, b + 0.03 * noise, rng.normal(size=(1500, n_useless))]
    model = ELMRegressor(n_hidden=5, direct_links=True, alpha=1e-8, random_state=0)
    model.fit(rows, a + 0.2 * noise)
    assert model.feature_importances_[0] == pytest.approx(0.96, abs=0.02)
