"""The inverted-file index, sums by region and gathering by region, against brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dmelm.kernels.regions import (
    Gathered,
    RegionIndex,
    build_index,
    fit_regions,
    gather_by_region,
    k_means,
    sums_by_region,
)


def curved_rows(n_rows, seed):
    plane = np.random.default_rng(0).normal(size=(5, 30))
    return np.sin(np.random.default_rng(seed).uniform(-1, 1, (n_rows, 5)) @ plane)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_an_index_without_regions_is_exact_in_any_unit(unit):
    points, queries = unit * curved_rows(333, 1), unit * curved_rows(50, 2)
    found, distances = RegionIndex(points).query(queries, 7), cdist(queries, points)
    np.testing.assert_array_equal(found.positions, np.argsort(distances)[:, :7])
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :7], rtol=1e-5)


def test_probing_a_few_regions_finds_nearly_all_neighbours():
    points, queries = curved_rows(8000, 1), curved_rows(300, 2)
    index = build_index(points)
    assert len(index.centres.points) > 10 * index.n_probes
    found, exact = index.query(queries, 10).positions, np.argsort(cdist(queries, points))[:, :10]
    assert (found[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.97


def test_a_query_does_not_depend_on_the_queries_beside_it():
    index, queries = build_index(curved_rows(3000, 1)), curved_rows(100, 2)
    together, alone = index.query(queries, 5), index.query(queries[37:38], 5)
    np.testing.assert_array_equal(together.distances[37:38], alone.distances)


def test_other_regions_are_searched_when_those_probed_hold_too_few():
    found = build_index(curved_rows(1500, 1), n_probes=1).query(curved_rows(20, 2), 400)
    assert all(len(set(row)) == 400 for row in found.positions)


def test_sums_of_blocks_add_up_to_each_regions_mean():
    rows = curved_rows(500, 1)
    regions = fit_regions(rows, 12).region_of(rows)
    total = sums_by_region(regions[:123], rows[:123], 12) + sums_by_region(
        regions[123:], rows[123:], 12
    )
    np.testing.assert_allclose(
        total.means(), [rows[regions == c].mean(0) for c in np.unique(regions)]
    )


def test_each_region_keeps_its_rows_of_least_key_however_they_arrive():
    rng = np.random.default_rng(0)
    regions, keys, bounds = rng.integers(4, size=200), rng.random(200), np.array([3, 0, 10, 200])

    def part(at):
        return gather_by_region(Gathered(regions[at], keys[at], at, 2.0 * at, bounds))

    kept = gather_by_region(*map(part, np.split(rng.permutation(200), [1, 90])))
    expected = [
        at for c in range(4) for at in [a for a in np.argsort(keys) if regions[a] == c][: bounds[c]]
    ]
    np.testing.assert_array_equal(kept.positions, expected)
    np.testing.assert_array_equal(kept.values, 2.0 * kept.positions)


@pytest.mark.parametrize("n_columns", [1, 3, 20])
@pytest.mark.parametrize("n_seeds", [1, 60])
def test_k_means_equals_lloyds_method_searched_in_full(n_columns, n_seeds):
    rows = np.random.default_rng(n_columns).standard_t(3, (2000, n_columns))
    # The first seed is too far away to get a row.
    centres = seeds = np.vstack([np.full(n_columns, 1e4), rows[:n_seeds]])
    for _ in range(6):
        owners = cdist(rows, centres).argmin(axis=1)
        centres = np.array([rows[owners == own].mean(axis=0) for own in np.unique(owners)])
    np.testing.assert_allclose(k_means(rows, seeds, 6), centres, atol=1e-12)
