"""Which columns give the target away, and which name subjects, on planted tables."""

import numpy as np
import pytest

from dmelm.kernels.prediction.leaks import LeakTest
from dmelm.kernels.prediction.subjects import subject_strength

N = 2000
RNG = np.random.default_rng(0)
NOISE, VALUES = RNG.normal(size=(2, N))
CLASSES = RNG.integers(0, 5, N)
RARE = (RNG.random(N) < 0.03).astype(int)
CLAIMS = RNG.poisson(0.05, N)

# The target, whether it holds classes, the column, and whether that holds labels.
LEAKS = {
    "a copy": (VALUES, False, VALUES, False),
    "a rounded copy": (VALUES, False, VALUES.round(1), False),
    "a falling curve": (VALUES, False, np.exp(-3 * VALUES), False),
    "the cost of the claims": (CLAIMS, False, CLAIMS * np.exp(NOISE), False),
    "a label for each class": (CLASSES, True, CLASSES * 3 % 5, True),
    "several labels for each class": (CLASSES, True, CLASSES + 5 * RNG.integers(0, 4, N), True),
    "a code for each class": (CLASSES, True, CLASSES * 3 % 5, False),
    "the score that was cut": (np.digitize(VALUES, [-1, 0, 1]) * 3 % 4, True, VALUES, False),
    "a gap unless the class is rare": (RARE, True, np.where(RARE, NOISE, np.nan), False),
}
HONEST = {
    "noise": (VALUES, False, NOISE, False),
    "an R² of 0.98": (VALUES + 0.14 * NOISE, False, VALUES, False),
    "97% accuracy": (VALUES + 0.1 * NOISE > 0, True, VALUES, False),
    "noise beside a rare class": (RARE, True, NOISE, False),
    "a label for each row": (CLASSES, True, np.arange(N), True),
    "a gap that hints": (RARE, True, np.where(RARE | (VALUES > 2), np.nan, NOISE), False),
    "a constant": (CLASSES, True, np.ones(N), False),
}


@pytest.mark.parametrize("name", LEAKS | HONEST)
def test_only_a_column_that_gives_the_target_away_is_a_leak(name):
    truth, has_labels, column, is_label = (LEAKS | HONEST)[name]
    assert LeakTest(truth, has_labels).is_leak(column.astype(float), is_label) == (name in LEAKS)


PEOPLE = RNG.integers(0, 40, N)
EFFECTS = RNG.normal(size=40)[PEOPLE]


@pytest.mark.parametrize(
    ("name", "values", "is_label", "target", "is_subject"),
    [
        ("subject#", PEOPLE, False, NOISE, True),
        ("ShopID", PEOPLE, True, NOISE, True),
        ("k", PEOPLE, False, EFFECTS + NOISE, True),
        ("clinic", PEOPLE, True, EFFECTS + NOISE, True),
        ("customer_age", PEOPLE, False, np.sin(PEOPLE / 5) + 0.3 * NOISE, False),
        ("state", PEOPLE, True, NOISE, False),
        ("grade", CLASSES, True, CLASSES + NOISE, False),
        ("order_id", np.arange(N), False, NOISE, False),
        ("exposure", VALUES.round(2), False, CLAIMS, False),
    ],
)
def test_subjects_are_told_from_quantities_and_categories(
    name, values, is_label, target, is_subject
):
    strength = subject_strength(name, values.astype(float), is_label, target[:, None] * 1.0)
    assert (strength > 0) == is_subject


def test_a_subject_ranks_above_its_visits():
    visits = 20 * PEOPLE + RNG.integers(0, 20, N)
    strengths = [
        subject_strength("x", 1.0 * values, True, (EFFECTS + 0.1 * NOISE)[:, None])
        for values in (PEOPLE, visits)
    ]
    assert strengths[0] > strengths[1] > 0
