import numpy as np

from dmelm.kernels.atlas.voting import squared_radii, vote, vote_without_hubs
from dmelm.kernels.neighbors import nearest, neighborhoods


def test_the_vote_equals_a_naive_twins(rng):
    landmarks, codes = rng.normal(size=(200, 3)), rng.integers(-1, 3, size=200)
    codes[landmarks[:, 0] > 0] = 1
    found = nearest(rng.normal(size=(100, 3)), landmarks, 10)
    for row, (winner, share) in enumerate(zip(*vote(found, codes), strict=True)):
        totals = np.bincount(codes[found.positions[row]] + 1, 1 / found.distances[row], 4)[1:]
        assert winner == totals.argmax()
        np.testing.assert_allclose(share, totals.max() / totals.sum())


def test_a_landmark_keeps_its_own_label(rng):
    landmarks, codes = rng.normal(size=(200, 5)), rng.integers(20, size=200)
    found, radii = nearest(landmarks, landmarks, 30), squared_radii(neighborhoods(landmarks, 10))
    np.testing.assert_array_equal(vote(found, codes)[0], codes)
    np.testing.assert_array_equal(vote_without_hubs(found, codes, radii)[0], codes)


def test_a_less_noisy_type_does_not_win_the_others_rows(rng):
    def rows(types):
        X = rng.normal(size=(len(types), 50)) * np.where(types, 1.0, 0.9)[:, None]
        X[:, 0] += 3 * types
        return X

    codes = np.arange(600) % 2
    landmarks = rows(codes)
    found = nearest(rows(np.ones(300)), landmarks, 30)
    radii = squared_radii(neighborhoods(landmarks, 10))
    plain, evened = vote(found, codes)[0].mean(), vote_without_hubs(found, codes, radii)[0].mean()
    assert evened > plain + 0.05


def test_a_small_tight_group_keeps_its_rows_among_scattered_ones(rng):
    landmarks = np.vstack([rng.normal(0, 0.02, (8, 3)), rng.normal(0, 3, (300, 3))])
    codes, radii = (np.arange(308) < 8).astype(int), squared_radii(neighborhoods(landmarks, 10))
    found = nearest(rng.normal(0, 0.02, (50, 3)), landmarks, 30)
    assert vote_without_hubs(found, codes, radii)[0].all()
