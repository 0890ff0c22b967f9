import dask.array as da
import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import roc_auc_score

from dmelm import ManifoldELM, datasets, load, save

from helpers import assert_same, embedded, r2, ragged

QUICK = {"n_members": 1, "n_hidden": 64, "random_state": 0}


def test_trust_is_calibrated_and_finds_rows_between_the_sheets(roll, roll_model, rng):
    fresh = roll_model.score_samples(datasets.swiss_roll(4000, noise=0.05, random_state=9)[0])
    turn = rng.uniform(1.5 * np.pi, 2.5 * np.pi, 500)
    radius = turn + np.pi
    between = np.c_[radius * np.cos(turn), rng.uniform(0, 21, 500), radius * np.sin(turn)]
    trust = np.r_[fresh, roll_model.score_samples(da.from_array(between, chunks=200))]
    assert roc_auc_score(np.arange(4500) < 4000, trust) > 0.99
    assert 0.025 < (fresh < 0.05).mean() < 0.075
    assert roll_model.score_samples(10 * roll[0][:100]).max() < 0.01


@pytest.mark.parametrize("n_landmarks", ["auto", "all"])
def test_trust_sees_directions_that_the_projection_drops(n_landmarks):
    X, _ = datasets.s_curve(900, noise=0.01, n_features=60)
    model = ManifoldELM(n_landmarks=n_landmarks, layout="ltsa", **QUICK).fit(X[:600])
    aside = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][-1]
    assert model.score_samples(X[600:] + aside).max() == 0
    assert 0.3 < model.score_samples(X[600:]).mean() < 0.7


@pytest.mark.parametrize("dim", [1, 2, 8])
def test_the_inverse_makes_a_round_trip_and_reports_its_error(dim):
    flat, _ = datasets.plane(2000, sides=(1,) * dim)
    X = np.c_[np.sin(flat), np.cos(flat)] + 5
    model = ManifoldELM(dim, layout="ltsa", n_members=1, random_state=0)
    embedded(model, X[:1200])
    returned = model.inverse_transform(model.transform(X[1200:]))
    error = np.sqrt(((returned - X[1200:]) ** 2).mean(axis=0).sum() / X.var(axis=0).sum())
    assert error < 0.03
    assert error / 3 < model.inverse_error_ < 3 * error


def curved_solid(dim):
    flat, _ = datasets.plane(2000, sides=(2,) * dim)
    return np.c_[np.sin(flat), np.cos(flat)]


@pytest.mark.parametrize(
    ("make", "intrinsic", "coordinates"),
    [
        (lambda: datasets.ring(3000, noise=0.01, n_features=10)[0], 1, 2),
        (lambda: datasets.swiss_roll(4000, noise=0.3, n_features=100)[0], 2, 2),
        (lambda: curved_solid(3), 3, 3),
        (lambda: curved_solid(5), 5, 5),
    ],
    ids=["ring", "noisy roll", "3-D solid", "5-D solid"],
)
def test_the_dimension_is_found(make, intrinsic, coordinates):
    model = ManifoldELM("auto", **QUICK)
    assert embedded(model, make())[0].shape[1] == model.n_components_ == coordinates
    assert model.intrinsic_dimension_ == intrinsic


def test_the_teapots_are_a_curve_that_needs_two_coordinates(public_data):
    model = ManifoldELM("auto", **QUICK).fit(public_data("teapots")["X"])
    assert (model.intrinsic_dimension_, model.n_components_) == (1, 2)


def test_isomap_unrolls_in_the_datas_units():
    X, truth = datasets.s_curve(600)
    model = ManifoldELM(layout="isomap", random_state=0)
    embedding, _ = embedded(model, X)
    assert model.layout_ == "isomap"
    assert r2(truth, embedding).min() > 0.95
    assert embedding[:, 0].std() == pytest.approx(truth[:, 0].std(), rel=0.1)


DIGITS = load_digits().data


@pytest.fixture(scope="module")
def digits_model():
    model = ManifoldELM(n_landmarks=300, random_state=0)
    embedded(model, DIGITS[:1200])
    return model


def test_clustered_images_go_to_tsne_and_new_rows_do_not_pile_on_landmarks(digits_model):
    fresh, landmarks = digits_model.transform(DIGITS[1200:]), digits_model.landmark_embedding_
    assert digits_model.layout_ == "tsne"
    assert trustworthiness(DIGITS[1200:], fresh, n_neighbors=10) > 0.94
    spacing = np.median(KDTree(landmarks).query(landmarks, [2])[0])
    assert (KDTree(landmarks).query(fresh)[0] < 0.1 * spacing).mean() < 0.1


def test_the_tsne_map_has_no_jumps(digits_model):
    def longest_step(count):
        path = digits_model.transform(np.linspace(DIGITS[1300], DIGITS[1301], count))
        return np.linalg.norm(np.diff(path, axis=0), axis=1).max()

    assert longest_step(20_000) < longest_step(2000) / 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tsne_is_the_same_on_workers_and_after_saving(digits_model, client, tmp_path):
    save(ManifoldELM(n_landmarks=300, random_state=0).fit(ragged(DIGITS[:1200])), tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert_same(digits_model.transform(DIGITS), loaded.transform(DIGITS))
    assert_same(digits_model.score_samples(DIGITS), loaded.score_samples(DIGITS))
