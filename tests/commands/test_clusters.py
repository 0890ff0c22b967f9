"""`dmelm embed` on clustered tables: the cosine, guiding labels and neighbour recall."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from dmelm import ManifoldELM, read

from helpers import LOCAL, assert_same, refusal, summary_of

GROUPS = np.arange(450) % 3
X = (np.eye(6)[GROUPS] * 4 + np.random.default_rng(0).normal(size=(450, 6))).round(3)
KINDS = np.where(np.arange(450) % 5, None, np.array(["ant", "bee", "cat"], object)[GROUPS])


@pytest.fixture
def table(tmp_path):
    columns = pd.DataFrame(X).add_prefix("x").assign(kind=KINDS)
    columns.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_the_command_guides_by_the_cosine_as_the_library_does_and_reports_recall(table, tmp_path):
    flags = ("--guide-by", "kind", "--metric", "cosine", *LOCAL)
    run = summary_of("embed", table, *flags, "--out", tmp_path / "run")
    model = ManifoldELM(metric="cosine", label_weight=0.3, random_state=0)
    assert_same(embedding := read(run["embedding"]).compute(), model.fit_transform(X, KINDS))
    near = [np.argsort(gaps)[:, 1:11] for gaps in (cdist(X, X, "cosine"), cdist(*[embedding] * 2))]
    expected = np.mean([len(np.intersect1d(*pair)) / 10 for pair in zip(*near, strict=True)])
    assert run["scores"]["neighbor_recall"] == pytest.approx(expected, abs=1e-3)
    assert f"{expected:.3f}" in (tmp_path / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--guide-by", "knid"), "kind"),
        (("--set", "label_weight=0.5"), "--guide-by"),
        (("--guide-by", "kind", "--layout", "isomap"), "cannot guide"),
        (("--guide-by", "x0"), "not fractions"),
        (("--metric", "angular"), "cosine"),
    ],
)
def test_mistakes_name_their_cause(table, tmp_path, flags, cause):
    assert cause in refusal("embed", table, *flags, "--out", tmp_path / "run", *LOCAL)
