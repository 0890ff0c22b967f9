"""The kernels of the experts along the axes and of the blend, against their formulas."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.city_block import CityBlock
from dmelm.kernels.prediction.experts import CityBlockRegion, tile_buffers
from dmelm.kernels.tables import likelihood
from dmelm.kernels.tables.axes import Axes
from dmelm.kernels.tables.blend import Members, fit_blend
from dmelm.kernels.tables.copies import known_rows
from dmelm.kernels.tables.losses import LogLink, Softmax, Squared

# Two inputs that share an axis, a number on its own, and a label.
AXES = Axes(*np.zeros((5, 4)), np.array([False, False, False, True]), np.array([0, 0, 1, 2]))


def inputs_of(rng, n_rows):
    x, z = rng.random((2, n_rows))
    return np.c_[x, x**3, z, rng.integers(4, size=n_rows)].astype(np.float32)


def naive_kernel(first, second, weights):
    gaps = np.abs(first[:, None] - second).astype(float)
    gaps[..., 3] = gaps[..., 3] > 0
    return np.exp(-gaps @ weights)


def test_the_kernel_adds_distances_up_and_puts_any_two_labels_one_step_apart(rng):
    units, queries, weights = inputs_of(rng, 200), inputs_of(rng, 300), np.array([1, 2, 0.5, 0.7])
    scales = weights * [1, 1, 1, 2]
    region = CityBlockRegion(units * scales, "laplace", 1, CityBlock(np.r_[[np.inf] * 3, 0.7]))
    tiles = [tile.copy() for _, tile in region.tiles(queries * scales, tile_buffers())]
    np.testing.assert_allclose(np.vstack(tiles), naive_kernel(queries, units, weights), atol=1e-6)
    expected = np.tril(naive_kernel(units, units, weights))
    np.testing.assert_allclose(np.tril(region.gram()), expected, atol=1e-4)


def test_the_gradient_is_that_of_the_marginal_likelihood(rng):
    inputs, targets, weights = inputs_of(rng, 25), rng.normal(size=(25, 2)), rng.random(25) + 0.5

    def twice_the_loss(logs):
        values = np.exp(logs)
        gram = values[5] * naive_kernel(inputs, inputs, values[:4]) + np.diag(values[4] / weights)
        gram += likelihood.MIN_RIDGE * values[5] * np.eye(25)
        return -2 * multivariate_normal(cov=gram).logpdf(targets.T).sum()

    at = rng.normal(0, 0.5, 6)
    expected = [(twice_the_loss(at + h) - twice_the_loss(at - h)) / 2e-5 for h in 1e-5 * np.eye(6)]
    near = Examples(inputs, targets.astype(np.float32), weights, np.zeros(25, bool))[None]
    gradient, _ = likelihood._gradient(near, AXES, np.exp(at))
    np.testing.assert_allclose(gradient, expected, atol=0.003 * np.abs(expected).max())


def test_the_likelihood_finds_the_axes_that_matter_and_no_gain_in_noise(rng):
    inputs = inputs_of(rng, 400) * np.float32([3, 3, 3, 1])
    signal = np.sin(2 * inputs[:, 2] + inputs[:, 3] ** 2)[:, None]

    def learnt(targets):
        rows = Examples(inputs, targets, np.ones(400), np.zeros(400, bool))
        return likelihood.learn_kernel(rows, AXES, rng)

    kernel = learnt(signal + 0.1 * rng.normal(size=(400, 1)))
    weights = kernel.matrix.sum(axis=1)
    assert kernel.gain > 0.9
    assert weights[:2].sum() < 0.05 * weights[2:].min()
    assert learnt(rng.normal(size=(400, 1))).gain < 0.03


def test_values_are_weighed_by_the_members_precisions(rng):
    truth = rng.normal(size=(20_000, 1))
    first, second, third = (truth + size * rng.normal(size=truth.shape) for size in (2, 1, 0.5))
    members = Members(first, second - first, third)
    blend = fit_blend(Squared(), members, truth, np.ones(len(truth)), by_time=False)
    np.testing.assert_allclose(blend.weights, np.array([0.25, 1, 4]) / 5.25, atol=0.01)


def test_a_far_better_member_takes_all_the_weight_and_rates_stay_positive(rng):
    truth = np.exp(rng.normal(size=(100, 1)))
    members = Members(np.ones_like(truth), network=truth + 1e-4 * rng.normal(size=truth.shape))
    blend = fit_blend(LogLink(1.0), members, truth, np.ones(100), by_time=False)
    assert blend.weights[2] > 0.999
    assert blend.means(LogLink(1.0), Members(np.ones((1, 1)), network=-np.ones((1, 1)))) > 0


def test_the_blend_calibrates_an_overconfident_member(rng):
    scores = rng.normal(size=(5000, 3))
    chances = softmax(scores, axis=1)
    members = Members(np.full_like(chances, 1 / 3), network=softmax(3 * scores, axis=1))
    blend = fit_blend(Softmax(3), members, rng.multinomial(1, chances), np.ones(5000), False)
    assert np.abs(blend.means(Softmax(3), members) - chances).max() < 0.03


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_class_that_the_members_underrate_gets_a_bias(rng, n_classes):
    scores, loss = 2 * rng.normal(size=(8000, n_classes)), Softmax(n_classes)
    chances = softmax(scores, axis=1)
    targets, even = rng.multinomial(1, chances), np.full_like(chances, 1 / n_classes)
    members = Members(even, network=softmax(scores - np.eye(n_classes)[0], axis=1))
    blend = fit_blend(loss, members, targets, np.ones(8000), by_time=False)
    assert np.abs(blend.means(loss, members) - chances).max() < 0.05
    assert fit_blend(loss, members, targets, np.ones(8000), by_time=True).biases is None
    right = fit_blend(loss, Members(even, network=chances), targets, np.ones(8000), by_time=False)
    assert np.abs(right.means(loss, Members(even, network=chances)) - chances).max() < 0.03


@pytest.mark.parametrize(("n_keys", "is_recalled"), [(1000, True), (100, False)])
def test_rows_are_recalled_only_where_repeats_agree(rng, n_keys, is_recalled):
    keys, targets = np.arange(1000) % n_keys, rng.normal(size=(1000, 1))
    known = known_rows(keys, targets, np.ones(1000), n_copies=300, error=1.0)
    assert (known is not None) == is_recalled
    if is_recalled:
        recalled = known.recalled(np.array([7, 5000]), np.zeros((2, 1)))
        np.testing.assert_allclose(recalled[:, 0], [targets[7, 0], 0], rtol=0.03)
