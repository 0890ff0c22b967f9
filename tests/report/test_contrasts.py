"""What sets groups apart: exact over all rows, and never a single row's value."""

import base64
import json
import re

import numpy as np
import pandas as pd
import pytest

from dmelm.kernels.atlas.groupings import grouping_moments
from dmelm.kernels.atlas.markers import cluster_moments, rank_markers
from dmelm.report.contrasts import contrasts

from helpers import LOCAL, summary_of

PLANTED = 7.3141592


def shown(X, groups):
    markers = rank_markers(cluster_moments(X, groups, groups.max() + 1), both_ways=True)
    found = contrasts(markers, "abcdef")
    return [None if group is None else {one.column: one for one in group} for group in found]


@pytest.mark.parametrize("is_nested", [True, False])
def test_moments_by_several_groupings_equal_those_of_pandas(rng, is_nested):
    X = rng.lognormal(size=(500, 3)) * (rng.uniform(size=(500, 3)) < 0.6)
    X[::17, 1] = np.nan
    fine = rng.integers(-1, 12, 500)
    groupings = [fine, fine // 4 if is_nested else rng.integers(-1, 9, 500)]
    found = grouping_moments(X, groupings, [groups.max() + 1 for groups in groupings])
    for groups, moments in zip(groupings, found, strict=True):
        frame = pd.DataFrame(X[groups >= 0]).groupby(groups[groups >= 0])
        np.testing.assert_array_equal(moments.sizes, frame.size())
        np.testing.assert_allclose(moments.means, frame.mean())
        np.testing.assert_allclose(moments.squares / (moments.counts - 1), frame.var())
        np.testing.assert_array_equal(moments.nonzeros, frame.agg(lambda x: (x > 0).sum()))


def test_neither_a_tiny_group_nor_a_tiny_rest_has_means(rng):
    X = rng.standard_normal((100, 2))
    assert shown(X, np.r_[np.zeros(99, int), 1]) == [None, None]
    first, second, third, fourth = shown(X, np.repeat([0, 1, 2, 3], [45, 45, 5, 5]))
    assert (set(first), set(second), third, fourth) == ({"a", "b"}, {"a", "b"}, None, None)


def test_a_lone_row_cannot_be_had_by_subtracting_the_other_groups(rng):
    groups = np.repeat([0, 1, 2, 3], [40, 40, 40, 1])
    *large, lone = shown(rng.standard_normal((121, 3)) + 5 * np.eye(4)[groups, :3], groups)
    assert lone is None
    assert not set.intersection(*map(set, large))
    assert [next(iter(group)) for group in large] == ["a", "b", "c"]


def test_a_column_that_is_nearly_always_zero_gives_no_value_away(rng):
    X, groups = np.zeros((100, 2)), np.arange(100) // 50
    X[:50, 0], X[99, 0], X[7, 1] = rng.uniform(1, 2, 50), PLANTED, PLANTED
    first, second = shown(X, groups)
    assert list(first) == list(second) == ["a"]
    assert (first["a"].other_mean, second["a"].mean) == (None, None)
    assert first["a"].mean == pytest.approx(X[:50, 0].mean(), rel=1e-3)


def test_close_means_get_the_digits_that_tell_them_apart():
    [first, _] = shown(np.repeat([2019.25, 2019.5], 20)[:, None], np.arange(40) // 20)
    assert (first["a"].mean, first["a"].other_mean, first["a"].effect) == (2019.25, 2019.5, None)


@pytest.mark.slow
def test_the_page_holds_no_value_of_a_row_that_the_user_did_not_name(tmp_path, rng):
    groups = np.arange(240) % 3
    table = pd.DataFrame(8 * np.eye(4)[groups] + rng.standard_normal((240, 4))).add_prefix("x")
    table = table.assign(kind=np.array(list("abc"))[groups], shop=rng.choice(["in", "out"], 240))
    table.loc[5, ["x2", "kind", "shop"]] = PLANTED, "alone", "plantedlabel"
    table.index = pd.Index([f"plantedname{row}" for row in range(240)], name="person")
    table.to_parquet(tmp_path / "rows.parquet")
    flags = (
        "--color-by",
        "kind",
        "--clusters",
        "--layout",
        "tsne",
        "--out",
        tmp_path / "run",
        *LOCAL,
    )
    summary_of("embed", tmp_path / "rows.parquet", *flags)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert not re.search(r"planted|\b7\.314", page.replace(page.split("<script>")[1], ""))

    data = json.loads(re.search('type="application/json">(.*?)</script>', page)[1])
    [kind] = data["columns"]
    assert kind["contrasts"][kind["labels"].index("alone")] is None
    # Every array of the page is one of these, and has one entry a row.
    arrays = [data["positions"], data["weights"], data["trust"], *data["offsets"]]
    arrays += [column["codes"] for column in (kind, *data["levels"])]
    assert json.dumps(data).count('"bytes"') == len(arrays)
    for array in arrays:
        values = np.frombuffer(base64.b64decode(array["bytes"]), array["type"])
        assert len(values) == 240
        assert not np.isclose(values, PLANTED, rtol=1e-6).any()
