"""Data with a known structure that a sample misses: an atlas of groups, and a long roll."""

import numpy as np

N_COMMON, N_RARE, RARE_ROWS = 60, 10, 100
# The atlas holds no row of this group.
UNSEEN = N_COMMON + N_RARE


class Atlas:
    """70 groups of 50 columns in 12 families. Ten have 100 rows each, however many the rest."""

    def __init__(self, n_rows, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        families = rng.normal(0, 2, (12, 50))
        self.centres = families[rng.integers(12, size=UNSEEN + 1)]
        self.centres += rng.standard_normal(self.centres.shape)
        self.loadings = rng.normal(0, 0.35, (UNSEEN + 1, 3, 50))
        shares = rng.lognormal(0, 1, N_COMMON)
        common = rng.choice(N_COMMON, n_rows - N_RARE * RARE_ROWS, p=shares / shares.sum())
        self.groups = rng.permutation(np.r_[common, np.repeat(range(N_COMMON, UNSEEN), RARE_ROWS)])

    def rows(self, groups=None):
        """Fresh rows of these groups, or else of the whole atlas."""
        groups = self.groups if groups is None else groups
        X = 0.7 * self.rng.standard_normal((len(groups), 50), np.float32)
        for group in np.unique(groups):
            at = np.flatnonzero(groups == group)
            X[at] += self.centres[group] + self.rng.normal(size=(len(at), 3)) @ self.loadings[group]
        return X


def long_roll(n_rows, turns, height, seed=0):
    """Noisy rows of a roll, and their arc length and height."""
    rng = np.random.default_rng(seed)
    turn = np.pi * np.sqrt(rng.uniform(1.5**2, (1.5 + 2 * turns) ** 2, n_rows))
    heights = rng.uniform(0, height, n_rows)
    X = np.c_[turn * np.cos(turn), heights, turn * np.sin(turn)] + rng.normal(0, 0.2, (n_rows, 3))
    return X, np.c_[(turn * np.hypot(1, turn) + np.arcsinh(turn)) / 2, heights]
