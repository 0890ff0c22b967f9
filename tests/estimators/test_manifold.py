import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes

from dmelm import LTSA, ManifoldELM, datasets
from dmelm.errors import InputError

from helpers import embedded, is_ring_in_order, r2


@pytest.mark.parametrize(
    "options",
    [{"noise": 0.3, "n_features": 100}, {"density_ratio": 100}, {"density_ratio": 0.01}],
    ids=str,
)
def test_rolls_come_back_on_fresh_rows_without_a_warning(options):
    model = ManifoldELM(random_state=0)
    _, warned = embedded(model, datasets.swiss_roll(20_000, **options)[0])
    fresh, truth = datasets.swiss_roll(3000, random_state=1, **options)
    assert r2(truth, model.transform(fresh)).min() > 0.99
    assert (model.layout_, warned) == ("ltsa", "")


def test_coordinates_are_in_the_datas_own_units(roll, roll_model):
    embedding, truth = roll_model.transform(roll[0]), roll[1] - roll[1].mean(axis=0)
    aligned = embedding @ orthogonal_procrustes(embedding, truth)[0]
    assert np.linalg.norm(aligned - truth) < 0.02 * np.linalg.norm(truth)


def test_fitted_attributes_describe_the_map(roll_model):
    placed = roll_model.transform(roll_model.landmarks_)
    np.testing.assert_allclose(placed, roll_model.landmark_embedding_, atol=0.3)
    assert roll_model.weights_.sum() == pytest.approx(1)
    assert roll_model.distortion_ < 0.1 < 0.99 < roll_model.trustworthiness_


def test_given_settings_are_used(roll):
    given = {"n_neighbors": 7, "n_landmarks": 600, "sample_size": 3000, "n_members": 2}
    given |= {"n_hidden": 100, "manifold_penalty": 0.5, "layout": "ltsa"}
    model = ManifoldELM(**given, random_state=0).fit(roll[0])
    assert {name: getattr(model, f"{name}_") for name in given} == given


@pytest.mark.parametrize("n_rows", [1500, 6000])
def test_the_papers_method_reproduces_ltsa_of_every_row(n_rows):
    X, _ = datasets.swiss_roll(n_rows)
    plain = ManifoldELM(
        n_landmarks="all", layout="ltsa", metric_fit=False, n_neighbors=12, random_state=0
    )
    embedding, expected = plain.fit_transform(X), LTSA(random_state=0).fit_transform(X)
    assert plain.n_landmarks_ == n_rows
    np.testing.assert_allclose(np.abs(embedding), np.abs(expected), atol=0.02)


def test_standardize_undoes_the_units_of_columns(roll):
    X = np.column_stack([roll[0] * [1000, 1, 0.001], np.full(4000, 7.0)])
    embedding = ManifoldELM(standardize=True, random_state=0).fit_transform(X)
    assert r2(roll[1], embedding).min() > 0.98


def test_float32_tiles_unroll_as_well(roll):
    embedding = ManifoldELM(dtype="float32", random_state=0).fit_transform(roll[0])
    assert r2(roll[1], embedding).min() > 0.999


def test_a_solid_cloud_is_called_no_manifold():
    cloud = np.random.default_rng(0).standard_normal((200, 6))
    assert "not look like a manifold of dimension 2" in embedded(ManifoldELM(), cloud)[1]


@pytest.mark.parametrize(
    "wrong",
    [{"n_components": 0}, {"n_members": 1.5}, {"layout": "x"}, {"n_hidden": 10**6}, {"dtype": int}],
    ids=str,
)
def test_a_wrong_parameter_is_named(roll, wrong):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))}="):
        ManifoldELM(**wrong).fit(roll[0])


def test_faces_give_pan_tilt_and_light(public_data):
    faces = public_data("isomap_faces")
    embedding, warned = embedded(ManifoldELM(3, random_state=0), faces["X"])
    assert r2(faces["y"], embedding).mean() >= 0.90
    assert warned == ""


def test_teapots_give_one_ring_in_the_order_of_the_turn(public_data):
    embedding, warned = embedded(ManifoldELM(random_state=0), public_data("teapots")["X"])
    assert is_ring_in_order(embedding)
    assert warned == ""
