import numpy as np
import pytest

from dmelm.kernels.atlas.correction import centre_sums, corrected_points
from dmelm.kernels.atlas.harmonising import harmonise, offsets_of_new_batch
from dmelm.kernels.neighbors import neighborhoods

WIDTH, N_TYPES = 20, 5


def planted(rng, batch, types, shift, by_type=0.0):
    """Centred points of these types, each batch moved as a whole and type by type."""
    n_batches = batch.max() + 1
    X = rng.normal(0, 2, (N_TYPES, WIDTH))[types] + rng.normal(size=(len(types), WIDTH))
    X += rng.normal(0, shift, (n_batches, WIDTH))[batch]
    X += rng.normal(0, by_type, (n_batches, N_TYPES, WIDTH))[batch, types]
    return X - X.mean(axis=0)


def fitted(X, batch):
    found = harmonise([X[batch == code] for code in range(batch.max() + 1)], X)
    return corrected_points(X, batch, found.centres, found.batches), found


def share_alike(points, labels):
    """For each point, the share of its 10 nearest that have its label."""
    return (labels[neighborhoods(points, 10).positions[:, 1:]] == labels[:, None]).mean(axis=1)


@pytest.mark.parametrize(("shift", "by_type"), [(1, 0), (1, 0.5), (8, 0)])
def test_batches_mix_and_a_type_of_one_batch_stays_apart(rng, shift, by_type):
    types = rng.integers(N_TYPES, size=1500)
    batch = np.where(types == 0, 0, rng.integers(2, size=1500))
    X = planted(rng, batch, types, shift, by_type)
    corrected, _ = fitted(X, batch)
    assert share_alike(X, batch)[types > 0].mean() > 0.9
    assert share_alike(corrected, batch)[types > 0].mean() < 0.55
    assert share_alike(corrected, types)[types == 0].mean() > 0.99


def test_batches_with_no_type_in_common_are_not_moved_together(rng):
    types = rng.integers(N_TYPES, size=1000)
    batch = (types >= 2).astype(int)
    corrected, _ = fitted(planted(rng, batch, types, shift=0.3), batch)
    assert share_alike(corrected, types).mean() > 0.99


def test_one_batch_alone_is_left_as_it_is(rng):
    batch = np.zeros(300, int)
    X = planted(rng, batch, rng.integers(N_TYPES, size=300), shift=0)
    np.testing.assert_allclose(fitted(X, batch)[0], X, atol=1e-9)


@pytest.mark.parametrize(("shift", "n_types"), [(1, N_TYPES), (1, 2), (8, N_TYPES)])
def test_a_new_batch_lands_on_its_types(rng, shift, n_types):
    types, batch = rng.integers(N_TYPES, size=1500), np.arange(1500) % 3
    X = planted(rng, batch, types, shift)
    is_old, is_new = batch < 2, (batch == 2) & (types < n_types)
    X -= X[is_old].mean(axis=0)
    atlas, found = fitted(X[is_old], batch[is_old])
    offsets = offsets_of_new_batch(X[is_new], found.centres)
    placed = corrected_points(X[is_new], 0 * batch[is_new], found.centres, offsets)
    for code in range(n_types):
        gap = placed[types[is_new] == code].mean(axis=0) - atlas[types[is_old] == code].mean(axis=0)
        assert np.linalg.norm(gap) < 1


def test_correction_and_sums_equal_a_naive_twins(rng):
    batch = rng.integers(3, size=200)
    X = planted(rng, batch, rng.integers(N_TYPES, size=200), shift=1)
    corrected, found = fitted(X, batch)
    centres, offsets = found.centres, found.batches
    sums = np.zeros_like(offsets.offsets)
    for point, code, result in zip(X, batch, corrected, strict=True):
        raised = np.r_[point - offsets.shifts[code], centres.height]
        cosines = centres.directions @ raised / np.linalg.norm(raised)
        memberships = offsets.weights[code] * np.exp(20 * cosines)
        memberships /= memberships.sum()
        np.testing.assert_allclose(result, point - memberships @ offsets.offsets[code], atol=1e-9)
        sums[code] += np.outer(memberships, point)
    np.testing.assert_allclose(centre_sums(X, batch, centres, offsets).sums, sums, atol=1e-9)
