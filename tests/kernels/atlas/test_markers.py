import csv
import io

import numpy as np
import pytest
from scipy import sparse, stats

from dmelm.kernels.atlas.markers import MAX_MARKERS, cluster_moments, rank_markers
from dmelm.kernels.atlas.sparse_markers import rank_sparse_markers, sparse_sums
from dmelm.stages.atlas.markers import markers_csv


def markers_in_blocks(X, clusters, cuts, form=np.asarray, **options):
    blocks = zip(np.split(X, cuts), np.split(clusters, cuts), strict=True)
    is_sparse = form is sparse.csr_array
    summing = sparse_sums if is_sparse else cluster_moments
    first, *others = (summing(form(rows), part, clusters.max() + 1) for rows, part in blocks)
    return (rank_sparse_markers if is_sparse else rank_markers)(sum(others, first), **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cuts", [[], [1, 1, 150, 151]])
def test_markers_equal_a_naive_twins(rng, form, cuts):
    clusters = rng.integers(-1, 4, size=400)
    X = rng.poisson(rng.lognormal(size=(5, 70))[clusters]) * rng.lognormal(size=(400, 70))
    if form is np.asarray:
        X[rng.random(X.shape) < 0.02] = np.nan
    markers = markers_in_blocks(X, clusters, cuts, form)
    for cluster in range(4):
        inside, outside = X[clusters == cluster], X[(clusters != cluster) & (clusters >= 0)]
        scores = stats.ttest_ind(inside, outside, equal_var=False, nan_policy="omit").statistic
        best = np.argsort(-scores)[:MAX_MARKERS]
        np.testing.assert_array_equal(markers.columns[cluster], best)
        np.testing.assert_allclose(markers.scores[cluster], scores[best], rtol=1e-10)
        for prefix, rows in (("", inside[:, best]), ("other_", outside[:, best])):
            shares = (rows > 0).sum(axis=0) / np.isfinite(rows).sum(axis=0)
            twins = {"means": np.nanmean(rows, 0), "spreads": np.nanstd(rows, 0, ddof=1)}
            for name, expected in (twins | {"shares": shares}).items():
                np.testing.assert_allclose(getattr(markers, prefix + name)[cluster], expected)
        assert markers.sizes[cluster] == len(inside)


def test_a_far_origin_loses_no_digits_and_a_constant_is_no_marker(rng):
    clusters = np.arange(300) % 2
    noise = rng.normal(size=300)
    X = np.c_[np.full(300, 0.1), 1e9 + noise - 3 * clusters, clusters]
    markers = markers_in_blocks(X, clusters, [7, 100], both_ways=True)
    assert markers.columns[1].tolist() == [2, 1, 0]
    assert markers.scores[1, 1] < -20
    assert markers.scores[1, 2] == 0
    assert markers.spreads[1, 1] == pytest.approx(noise[1::2].std(ddof=1), rel=1e-6)


def test_the_table_keeps_names_as_text_and_leaves_the_undefined_empty(rng):
    names = ["=SUM(A1)", "a,b\nc", "@x", "plain"]
    # Cluster 1 has no row, and cluster 2 has one.
    markers = markers_in_blocks(rng.normal(size=(9, 4)), np.r_[[0] * 8, 2], [])
    lines = list(csv.DictReader(io.StringIO(markers_csv(markers, names))))
    assert {line["column"] for line in lines} == {"'=SUM(A1)", "a,b\nc", "'@x", "plain"}
    assert [line["cluster"] for line in lines] == ["0"] * 4 + ["2"] * 4
    assert lines[-1]["spread"] == ""
    assert float(lines[0]["mean"]) == pytest.approx(markers.means[0, 0], rel=1e-9)
