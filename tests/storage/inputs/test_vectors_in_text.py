"""A text column of vectors gives what the same column gives from Parquet."""

import numpy as np
import pandas as pd
import pytest

from dmelm import read
from dmelm.errors import InputError

from helpers import LOCAL, summary_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
V = np.random.default_rng(0).normal(size=(60, 24)).round(5)
SPELLINGS = {
    "list": lambda row: str(row.tolist()),
    "json": lambda row: str(row.tolist()).replace(" ", ""),
    "numpy": str,
    "repr": repr,
    "scalars": lambda row: str(list(row)),
    "postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
    "tuple": lambda row: str(tuple(row.tolist())),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_alone_or_beside_labels(tmp_path, spelling):
    table = pd.DataFrame({"kind": ["a b", "c"] * 30, "v": list(map(SPELLINGS[spelling], V))})
    for name, separator in {"t.csv": ",", "t.tsv": "\t"}.items():
        table.to_csv(tmp_path / name, index=False, sep=separator)
        found = read(tmp_path / name).compute()
        assert found.kind.tolist() == table.kind.tolist()
        np.testing.assert_array_equal(np.stack(found.v), V)
    for header in (True, False):
        table.v.to_csv(tmp_path / f"{header}.csv", index=False, header=header)
        np.testing.assert_array_equal(read(tmp_path / f"{header}.csv"), V)


def test_long_printed_vectors_in_a_file_that_is_cut_into_ranges(tmp_path, monkeypatch, rng):
    monkeypatch.setattr("dmelm.storage.inputs.text_ranges.RANGE_BYTES", 2**18)
    vectors = rng.normal(size=(120, 768)).round(4)
    table = pd.DataFrame({"n": range(120), "v": list(vectors)})
    table.to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(np.stack(read(tmp_path / "t.csv").v.compute()), vectors)


def test_a_workbook_with_a_gap(tmp_path):
    cells = [None, *map(SPELLINGS["list"], V[1:])]
    pd.DataFrame({"n": range(60), "v": cells}).to_excel(tmp_path / "t.xlsx", index=False)
    found = read(tmp_path / "t.xlsx").v.compute()
    assert found[0] is None
    np.testing.assert_array_equal(np.stack(found[1:]), V[1:])


@pytest.mark.parametrize(
    ("cell", "message"),
    [("failed", "row 51 .* has 'failed'"), ("[1. 2. ... 3.]", "as NumPy prints")],
)
def test_a_cell_that_is_not_a_vector_is_named(tmp_path, cell, message):
    table = pd.DataFrame({"n": range(60), "v": list(map(SPELLINGS["list"], V))})
    table.loc[50, "v"] = cell
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize("cells", [["(0, 10]", "(10, 20]"], ["[1, 2]", "[3]", "[1, 4, 5]"]])
def test_bins_and_lists_of_tags_stay_labels(tmp_path, cells):
    pd.DataFrame({"v": cells * 10, "n": 1.5}).to_csv(tmp_path / "t.csv", index=False)
    assert read(tmp_path / "t.csv").v.compute().tolist() == cells * 10


def test_a_fit_on_csv_is_the_fit_on_parquet(tmp_path):
    table = pd.DataFrame({"v": V.tolist(), "y": V[:, 0] - V[:, 5]})
    table.to_parquet(tmp_path / "t.parquet")
    table.to_csv(tmp_path / "t.csv", index=False)
    answers = []
    for suffix, other in (("csv", "parquet"), ("parquet", "csv")):
        run, out = tmp_path / suffix, tmp_path / f"{suffix}.npy"
        fit = ("fit", tmp_path / f"t.{suffix}", "--target", "y", "--model", "elm", "--hidden", 20)
        assert summary_of(*fit, "--out", run, *LOCAL)["n_features"] == 24
        summary_of("apply", run, tmp_path / f"t.{other}", "--out", out, *LOCAL)
        answers.append(np.load(out))
    np.testing.assert_allclose(*answers, atol=1e-9)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_short_row_that_does_not_decode_gives_one_message(tmp_path, monkeypatch):
    monkeypatch.setattr("dmelm.storage.inputs.text_files.MAX_LINE_CHARACTERS", 100)
    (tmp_path / "t.csv").write_bytes(b"a,b\n" + b"x,1\n" * 5000 + b"caf\xe9\n")
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "t.csv")
