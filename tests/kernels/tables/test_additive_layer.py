"""The additive layer in memory, against dense twins and planted effects."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, optimize, special
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from dmelm.kernels.examples import Examples
from dmelm.kernels.tables.additive.fit import fit_additive, refit
from dmelm.kernels.tables.additive.units import NumberUnits
from dmelm.kernels.tables.variables import LABEL, NUMBER, WORDS, Variable
from dmelm.kernels.threads import Threads


def numbers(count):
    return [Variable(f"x{at}", f"x{at}", NUMBER, (at,)) for at in range(count)]


def label(feature, size):
    return Variable(f"l{feature}", f"l{feature}", LABEL, (feature,), tuple(map(str, range(size))))


def examples(rows, targets, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    return Examples(rows, targets.reshape(len(rows), -1), weights, np.arange(len(rows)) % 5 == 0)


def fitted(rows, targets, variables=None, **settings):
    variables = numbers(rows.shape[1]) if variables is None else variables
    return fit_additive(examples(rows, targets), variables, **settings).final


def dense_units(units, row):
    """Return one row's value at each unit, one unit at a time."""
    value = row[units.features[0]]
    if not isinstance(units, NumberUnits):
        return np.array([float(code in row[list(units.features)]) for code in range(units.size)])
    if units.has_gap and row[units.features[1]]:
        return np.eye(units.size)[-1]
    if value in units.repeats:
        return np.eye(units.size)[len(units.knots) + units.repeats.index(value)]
    hats = [np.interp(value, units.knots, hat) for hat in np.eye(len(units.knots))]
    return np.r_[hats, np.zeros(units.size - len(hats))]


def dense_matrix(terms, rows):
    def of(term, row):
        first = dense_units(term.first, row)
        if term.second is None:
            return first
        products = np.kron(first, dense_units(term.second, row))
        return products if term.cells is None else products[term.cells]

    return np.array([np.concatenate([*(of(term, row) for term in terms), [1]]) for row in rows])


def dense_root(solution):
    """Return R, such that the prior covariance of all heights is R @ R.T."""
    variances = iter(solution.variances)
    return linalg.block_diag(
        *(
            prior.heights(np.array([next(variances) for _ in prior.kinds]), np.eye(prior.n_sources))
            for prior in solution.priors()
        )
    )


def mixed_table(rng, n_rows):
    """Return rows with a number, one with gaps and a spike, and two labels; and a planted score."""
    x, amount = rng.normal(size=n_rows), rng.exponential(size=n_rows) * (rng.random(n_rows) < 0.7)
    is_gap, small, large = rng.random(n_rows) < 0.1, *rng.integers([3, 60], size=(n_rows, 2)).T
    rows = np.c_[x, np.where(is_gap, 1, amount), is_gap, small, large]
    variables = [*numbers(1), Variable("a", "a", NUMBER, (1, 2)), label(3, 3), label(4, 60)]
    score = np.sin(2 * x) + x * (small - 1) + is_gap + (rows[:, 1] == 0) + np.cos(large) / 2
    return rows, variables, score - score.mean()


@pytest.mark.parametrize("kind", ["squared", "poisson", "tweedie", "logistic", "softmax"])
def test_heights_are_the_dense_posterior_mode(rng, kind):
    rows, variables, score = mixed_table(rng, 300)
    weights = rng.uniform(0.5, 1.5, 300)
    if kind in ("logistic", "softmax"):
        edges = [0] if kind == "logistic" else [-1, 1]
        targets = np.eye(len(edges) + 1)[np.digitize(score + rng.logistic(size=300), edges)]
        settings = {"class_counts": [len(edges) + 1]}
    else:
        targets, settings = rng.poisson(np.exp(score / 2 + 1))[:, None] * 1.0, {"loss": kind}
    layer = fit_additive(examples(rows, targets, weights), variables, **settings).final
    [solution] = layer.solutions
    design = dense_matrix(solution.terms, rows) @ dense_root(solution)

    def objective(flat):
        scores = solution.offset + design @ flat.reshape(design.shape[1], -1)
        if kind == "squared":
            losses, slopes = (scores - targets) ** 2 / 2, scores - targets
        elif kind == "poisson":
            losses, slopes = np.exp(scores) - targets * scores, np.exp(scores) - targets
        elif kind == "tweedie":
            up, down = np.exp(scores / 2), targets * np.exp(-scores / 2)
            losses, slopes = 2 * (up + down), up - down
        elif kind == "logistic":
            losses = np.logaddexp(0, scores) - targets[:, 1:] * scores
            slopes = special.expit(scores) - targets[:, 1:]
        else:
            losses = -targets * special.log_softmax(scores, axis=1)
            slopes = special.softmax(scores, axis=1) - targets
        scaled = weights[:, None] / solution.dispersion
        gradient = (design.T @ (scaled * slopes)).ravel() + flat
        return np.sum(scaled * losses) + flat @ flat / 2, gradient

    start = np.zeros(design.shape[1] * len(solution.offset))
    best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-12).x
    expected = solution.offset + design @ best.reshape(design.shape[1], -1)
    assert layer.model.pairs
    np.testing.assert_allclose(layer.model.scores(rows), expected, atol=0.03)


@pytest.mark.parametrize("deviation", [0.3, 1.0, 3.0])
def test_a_labels_variance_is_the_one_with_the_most_evidence(rng, deviation):
    codes = np.repeat(np.arange(400), 8)
    y = deviation * rng.normal(size=400)[codes] + rng.normal(size=len(codes))
    [solution] = fitted(codes[:, None] * 1.0, y, [label(0, 400)], loss="squared").solutions
    # In a balanced design, the analysis of variance gives the restricted maximum likelihood.
    within = y.reshape(400, 8).var(axis=1, ddof=1).mean()
    between = y.reshape(400, 8).mean(axis=1).var(ddof=1) - within / 8
    assert solution.dispersion == pytest.approx(within, rel=0.05)
    assert solution.variances[0] == pytest.approx(between, rel=0.2)


def test_left_out_scores_match_refits_without_the_row(rng):
    rows = np.c_[rng.normal(size=400), rng.integers(150, size=400)]
    y = rows[:, 0] + rng.normal(size=150)[rows[:, 1].astype(int)] + 0.5 * rng.normal(size=400)
    table = examples(rows, y)
    layer = fitted(rows, y, [*numbers(1), label(1, 150)])
    exact = [
        refit(layer, table[np.arange(400) != at]).model.scores(rows[[at]])[0] for at in range(20)
    ]
    some = (rows[:20], table.targets[:20], np.ones(20))
    plain_error = np.std(layer.model.scores(rows[:20]) - exact)
    assert np.std(layer.left_out_scores(*some) - exact) < 0.25 * plain_error
    summed = layer.model.baseline + layer.left_out_effects(*some).sum(axis=1)
    np.testing.assert_allclose(summed, layer.left_out_scores(*some), atol=1e-9)


def test_planted_effects_are_found_centred_and_add_up(rng):
    rows = np.c_[rng.uniform(-2, 2, (3000, 4)), rng.integers(20, size=3000)]
    x = rows.T
    planted = np.c_[np.sin(2 * x[0]), x[1] > 0.5, 0 * x[2], 0 * x[3], 2 * (x[4] == 7), x[2] * x[3]]
    model = fitted(rows, planted.sum(axis=1) + 0.2 * rng.normal(size=3000)).model
    effects = model.effects(rows)[..., 0]
    assert model.pairs[0] == (2, 3)
    assert np.std(effects - planted, axis=0).max() < 0.08
    np.testing.assert_allclose(effects.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(model.baseline + effects.sum(axis=1), model.scores(rows)[:, 0])
    curve = model.effect_of(0)
    assert curve.shares.sum() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(np.interp(x[0], curve.points, curve.heights[:, 0]), effects[:, 0])


def test_a_gap_has_its_own_effect(rng):
    rows, variables, score = mixed_table(rng, 2000)
    curve = fitted(rows, score + 0.1 * rng.normal(size=2000), variables).model.effect_of(1)
    at_one = np.interp(1, curve.points[curve.is_knot], curve.heights[curve.is_knot, 0])
    assert np.isnan(curve.points[-1])
    assert curve.heights[-1, 0] - at_one == pytest.approx(1, abs=0.05)


def test_two_labels_with_many_levels_interact(rng):
    rows = rng.integers(60, size=(12_000, 2)) * 1.0
    rows[:, 1] = (rows[:, 0] + rows[:, 1] % 8) % 60
    truth = rng.normal(size=(60, 60))[tuple(rows.T.astype(int))]
    model = fitted(rows, truth + rng.normal(size=12_000), [label(0, 60), label(1, 60)]).model
    assert r2_score(truth, model.scores(rows)) > 0.93
    # A label that training did not show has the effect of none.
    assert abs(model.scores(np.array([[-1.0, -1.0]]))[0, 0]) < 0.3


def test_words_decide_between_many_classes(rng):
    classes = rng.integers(12, size=2400)
    telling = 200 + 5 * classes + rng.integers(5, size=2400)
    rows = np.c_[telling, np.arange(0, 200, 50) + rng.integers(50, size=(2400, 4)), [-1] * 2400]
    words = Variable("t", "t", WORDS, tuple(range(6)), tuple(map(str, range(260))))
    targets = np.eye(12)[classes]
    model = fitted(rows[:1200] * 1.0, targets[:1200], [words], class_counts=[12]).model
    probabilities = model.means(model.scores(rows[1200:] * 1.0))
    assert np.mean(probabilities.argmax(axis=1) == classes[1200:]) > 0.99
    assert np.mean(probabilities[targets[1200:] == 1]) > 0.8


def test_long_tails_are_as_easy_as_their_logarithms(rng):
    z = rng.normal(size=(3000, 3))
    y = np.sin(z[:, 0]) + z[:, 1] * z[:, 2] / 2
    rows = np.exp(2.5 * z)
    model = fitted(rows[:2000], y[:2000] + 0.1 * rng.normal(size=2000)).model
    assert r2_score(y[2000:], model.scores(rows[2000:])) > 0.97


def test_freak_targets_and_wild_values_harm_no_other_row(rng):
    rows = rng.normal(size=(2000, 3))
    truth = rows @ [1, -1, 0.5]
    y, wild = truth[:1000] + 0.2 * rng.normal(size=1000), rows[:1000].copy()
    y[1:3], wild[3, 0], wild[4, 1] = [1e9, -500], 1e30, -9999
    model = fitted(wild, y).model
    assert r2_score(truth[1000:], model.scores(rows[1000:])) > 0.99
    assert np.abs(model.scores(1e12 * rows[:50])).max() < 15


def test_a_few_rows_with_a_large_effect_are_not_taken_for_freaks(rng):
    rows = np.c_[rng.normal(size=5000), np.arange(5000) % 701 == 1]
    model = fitted(rows, rows @ [1, 50] + 0.1 * rng.normal(size=5000)).model
    assert np.diff(model.scores(np.array([[0.0, 0], [0, 1]]))[:, 0]) == pytest.approx(50, abs=0.5)


def test_many_weak_columns_do_nearly_as_well_as_ridge(rng):
    rows = rng.normal(size=(1250, 60))
    y = rows @ rng.normal(size=60) / 8 + 0.6 * rng.normal(size=1250)
    ridge = RidgeCV(np.geomspace(0.1, 1000, 9)).fit(rows[:250], y[:250])
    found = r2_score(y[250:], fitted(rows[:250], y[:250]).model.scores(rows[250:]))
    assert found > ridge.score(rows[250:], y[250:]) - 0.06


def test_each_output_is_fitted_as_if_alone(rng):
    rows = rng.normal(size=(400, 3))
    y = np.c_[rows[:, 0] * rows[:, 1], 1e6 * rows[:, 1] * rows[:, 2]]
    y = y + 0.1 * y.std(axis=0) * rng.normal(size=y.shape)
    alone = np.hstack([fitted(rows, column).model.scores(rows) for column in y.T])
    np.testing.assert_allclose(fitted(rows, y).model.scores(rows), alone, rtol=1e-6, atol=1e-6)


def test_the_trial_ignores_the_held_out_targets(rng):
    rows, variables, score = mixed_table(rng, 400)
    table = examples(rows, score + rng.normal(size=400))
    changed = replace(table, targets=table.targets + 5 * table.is_validation[:, None])
    first, second = fit_additive(table, variables), fit_additive(changed, variables)
    np.testing.assert_array_equal(first.trial.model.scores(rows), second.trial.model.scores(rows))
    assert second.final.model.baseline - first.final.model.baseline == pytest.approx(1, abs=0.1)


def test_any_number_of_threads_gives_the_same_bits(rng):
    rows, variables, score = mixed_table(rng, 400)
    table = examples(rows, np.exp(score / 3 + rng.normal(size=400) / 3))
    alone = fit_additive(table, variables)
    with Threads(3) as threads:
        shared = fit_additive(table, variables, threads=threads)
    np.testing.assert_array_equal(alone.trial.model.heights, shared.trial.model.heights)
    np.testing.assert_array_equal(alone.final.model.heights, shared.final.model.heights)


def test_the_scale_of_the_weights_does_not_matter(rng):
    rows, variables, score = mixed_table(rng, 400)
    targets = np.eye(2)[(score + rng.logistic(size=400) > 0) * 1]
    weights = rng.uniform(0.5, 2, 400)
    small, large = (
        fit_additive(examples(rows, targets, scale * weights), variables, [2]).final.model
        for scale in (2.0**-20, 2.0**20)
    )
    np.testing.assert_allclose(small.scores(rows), large.scores(rows), atol=1e-6)


def test_the_units_hold_only_values_that_several_rows_share(rng):
    rows = rng.lognormal(size=(300, 2))
    rows[:40, 0], rows[40:42, 0] = np.pi, np.e
    model = fitted(rows, np.log(rows).prod(axis=1)).model
    units = [each for term in model.terms for each in (term.first, term.second) if each]
    stored = {value for each in units for value in (*each.knots, *each.repeats)}
    assert model.pairs
    assert stored & set(rows.ravel()) == {np.pi}


@pytest.mark.parametrize("n_rows", [1, 2, 10])
@pytest.mark.parametrize("n_variables", [0, 3])
def test_a_tiny_table_with_a_constant_target_gives_that_constant(rng, n_rows, n_variables):
    rows = np.c_[rng.normal(size=(n_rows, 2)), np.ones(n_rows)]
    model = fitted(rows, np.full(n_rows, -3.0), numbers(n_variables)).model
    np.testing.assert_allclose(model.scores(rows + 1), -3)
    assert model.centres.shape == (n_variables, 1)
