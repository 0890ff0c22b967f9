"""Files that are parsed in ranges, folders of many files and wide tables, against pandas."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from dmelm import Preprocessor, read
from dmelm.errors import InputError
from dmelm.notices import Notice
from dmelm.storage.inputs import text_layout

from helpers import LOCAL, interrupted, summary_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
N_ROWS = 2400
WORDS = ["plain", "a, b", "two\nlines", 'say "hi"', "ends\n", "\r\nstarts", '"\n"', "é\n\n1,2,3"]


@pytest.fixture(autouse=True)
def short_ranges(monkeypatch):
    monkeypatch.setattr("dmelm.storage.inputs.text_ranges.RANGE_BYTES", 4096)


def frame_of(words, n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    notes, tails = (rng.choice(words, n_rows) + "." * last for last in (0, 1))
    sizes = rng.integers(1000, size=n_rows) / 8
    return pd.DataFrame({"note": notes, "n": np.arange(n_rows), "size": sizes, "tail": tails})


def numbered_lines(n_rows=N_ROWS):
    return ["name,a,b\n", *(f"row {n},{n},{n % 7}.5\n" for n in range(1, n_rows + 1))]


def written(path, lines):
    path.write_bytes("".join(lines).encode())
    return path


def copies(store):
    return sorted(store.glob("parsed-*.parquet"))


def assert_read_as(expected, path, store):
    """Return how many copies it took."""
    expected = expected.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    found = read(path, store=store).compute()
    found, expected = (own.astype(object).where(own.notna(), None) for own in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_exact=False, rtol=1e-12)
    return len(copies(store))


@pytest.mark.parametrize(
    ("writing", "title"),
    [
        ({}, ""),
        ({"lineterminator": "\r\n", "encoding": "utf-8-sig"}, ""),
        ({"lineterminator": "\r", "quoting": csv.QUOTE_ALL}, ""),
        ({"sep": ";", "decimal": ",", "encoding": "cp1252"}, "Sales of 2024\n\n"),
        ({"sep": "|"}, "Sales of 2024\n\n"),
    ],
)
def test_ranges_of_a_file_with_quoted_newlines_give_its_rows(tmp_path, writing, title):
    frame, stream = frame_of(WORDS, seed=len(str(writing))), io.BytesIO()
    frame.to_csv(stream, index=False, **writing)
    (path := tmp_path / "t.csv").write_bytes(title.encode() + stream.getvalue())
    assert assert_read_as(frame, path, tmp_path / "store") == -(-path.stat().st_size // 4096) > 15


@pytest.mark.parametrize("words", [['5"', "nail", '"a\nb"'], ['5"', '3" x 4"']])
def test_stray_quotes_do_not_mislead_the_cuts(tmp_path, words):
    rows = frame_of(words).itertuples(index=False)
    lines = ["note,n,size\n", *(f"{note},{n},{size}\n" for note, n, size, _ in rows)]
    path = written(tmp_path / "t.csv", lines)
    assert assert_read_as(pd.read_csv(path), path, tmp_path / "store") > 5


def test_a_cut_inside_quotes_is_found_out(tmp_path):
    lines = ["name,a,b\n", *(f"row {n},{n},b{n}\n" for n in range(N_ROWS))]
    lines[1500] = 'x,1,"see' + "\ninner,7,x" * 1000 + '"\n'
    path = written(tmp_path / "t.csv", lines)
    with pytest.warns(UserWarning, match="quoted cell in row 1,500 holds lines"):
        assert_read_as(pd.read_csv(path), path, tmp_path / "store")


@pytest.mark.parametrize(("words", "is_cut"), [(["a", "b c"], True), (["a", "b\nc"], False)])
def test_tabs_are_cut_unless_quotes_join_lines(tmp_path, words, is_cut):
    (frame := frame_of(words)).to_csv(path := tmp_path / "t.tsv", sep="\t", index=False)
    assert (assert_read_as(frame, path, tmp_path / "store") > 1) == is_cut


@pytest.mark.parametrize(("name", "encoding"), [("t.csv.gz", "utf-8"), ("t.csv", "utf-16")])
def test_what_cannot_be_cut_is_parsed_whole(tmp_path, name, encoding):
    (frame := frame_of(WORDS)).to_csv(tmp_path / name, index=False, encoding=encoding)
    assert assert_read_as(frame, tmp_path / name, tmp_path / "store") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x,oops,1\n", "column 'a' holds numbers, but row 2,001 "),
        ("x,1\n", "Row #2002: Expected 3 columns"),
    ],
)
def test_a_mistake_in_a_later_range_has_its_row_in_the_file(tmp_path, line, message):
    lines = numbered_lines()
    lines[2001] = line
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "t.csv", lines))


def test_empty_rows_count_across_cuts_and_not_at_the_end(tmp_path):
    lines = numbered_lines()
    lines[1200:] = [own + ",,\n" * 9 for own in lines[1200:]]
    path = written(tmp_path / "t.csv", lines)
    with pytest.warns(UserWarning, match="empty rows, such as row 1,201:"):
        assert assert_read_as(pd.read_csv(path)[:-9], path, tmp_path / "store") > 10


def test_totals_are_those_of_all_ranges(tmp_path):
    lines = numbered_lines()
    with pytest.raises(InputError, match="holds the totals"):
        read(written(tmp_path / "t.csv", [*lines, f"Total,{sum(range(N_ROWS + 1))},\n"]))
    assert len(read(written(tmp_path / "u.csv", [*lines, "Total,5,\n"]))) == N_ROWS + 1


def test_a_word_in_the_last_range_makes_labels_of_the_whole_column(tmp_path):
    path = written(tmp_path / "t.csv", [*numbered_lines(), "last,007,1\n"])
    assert_read_as(pd.read_csv(path, dtype={"a": str}), path, tmp_path / "store")


def test_a_resumed_fit_parses_only_the_ranges_that_it_lacks(tmp_path):
    path = written(tmp_path / "t.csv", numbered_lines())
    fit = ("fit", path, "--target", "a", "--model", "elm", "--out", tmp_path / "run", *LOCAL)
    interrupted("columns", 0, *fit)
    lost, damaged, *others = copies(tmp_path / "run/work.zarr")
    lost.unlink()
    damaged.write_bytes(others[0].read_bytes())
    summary = summary_of(*fit)
    assert (summary["timings"]["parse"]["reused"], summary["n_rows"]) == (len(others), N_ROWS)


def small_files(folder, n_files, suffix="csv", **writing):
    """Return the rows, of which file n holds five from 5 n on."""
    frame = frame_of(["a", "b c"], 5 * n_files)
    folder.mkdir(parents=True)
    for n in range(n_files):
        write = getattr(frame[5 * n :][:5], f"to_{suffix}")
        write(folder / f"{n}.{suffix}", index=False, **writing)
    return frame


@pytest.mark.parametrize("header", [True, False])
def test_small_files_share_copies_and_one_long_look(tmp_path, monkeypatch, header):
    frame, looks, find = (
        small_files(tmp_path / "t", 300, header=header),
        [],
        text_layout.find_separator,
    )
    monkeypatch.setattr(text_layout, "find_separator", lambda own: looks.append(1) or find(own))
    frame.columns = frame.columns if header else list("0123")
    assert (assert_read_as(frame, tmp_path / "t", tmp_path / "store"), len(looks)) == (2, 1)


@pytest.mark.parametrize(
    "writing",
    [
        {"columns": ["size", "tail", "n", "note"]},
        {"header": ["Note", "N", "SIZE", "Tail"]},
        {"encoding": "cp1252"},
        {"encoding": "utf-16"},
        {"decimal": ","},
        {"sep": ";", "decimal": ","},
        {"sep": "\t"},
    ],
)
def test_a_file_that_differs_from_its_neighbours_is_read_rightly(tmp_path, writing):
    frame = small_files(tmp_path / "t", 7)
    frame.loc[15:19, ["note", "size"]] = "Köln\nam Rhein", 2.25
    frame[15:20].to_csv(tmp_path / "t/3.csv", index=False, **writing)
    assert_read_as(frame, tmp_path / "t", tmp_path / "store")


def test_a_header_of_numbers_is_no_row_after_a_file_without_one(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((12, 3)), columns=list("012"))
    (folder := tmp_path / "t").mkdir()
    frame[:6].to_csv(folder / "1.csv", index=False, header=False)
    frame[6:].to_csv(folder / "2.csv", index=False)
    assert_read_as(frame, folder, tmp_path / "store")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("note,n,size,other\na,1,1.5,b\n", "differ in their columns"),
        ("note,n,size,tail\na,1,1.5,b\na,oops,1.5,b\n", "column 'n' holds numbers, but row 2 "),
        (
            "note,n,size,tail\na,1,1.5,b\na,2,1.5,b\na,1\na,2,1.5,b\na,2,1.5,b\n",
            "Expected 4 columns",
        ),
        ("note,n,size,tail\na,1,1.5,b\na,2,2,b\nTotal,3,3.5,\n", "holds the totals"),
        ('note,n,size,tail\na,1,"1,500",b\n', "may mark decimals or thousands"),
    ],
)
def test_a_bad_file_among_many_is_refused_by_name(tmp_path, rows, message):
    small_files(tmp_path / "t", 7)
    written(tmp_path / "t/3.csv", rows)
    with pytest.raises(InputError, match=rf"t/3\.csv.*{message}"):
        read(tmp_path / "t")


def test_each_small_file_loses_its_own_last_empty_rows(tmp_path):
    frame = small_files(tmp_path / "t", 7)
    for path in (tmp_path / "t").iterdir():
        path.write_text(path.read_text() + ",,,\n")
    assert_read_as(frame, tmp_path / "t", tmp_path / "store")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_shared_copy_keeps_each_files_keys_and_types(tmp_path, suffix):
    frames = [
        small_files(tmp_path / f"t/day={day}", 40, suffix).assign(day=day) for day in range(3)
    ]
    frames[1].loc[:4, "size"] = 3
    whole = frames[1][:5][["size", "note", "tail", "n"]].astype({"size": int})
    getattr(whole, f"to_{suffix}")(tmp_path / f"t/day=1/0.{suffix}", index=False)
    expected = pd.concat(frames, ignore_index=True)
    assert 1 <= assert_read_as(expected, tmp_path / "t", tmp_path / "store") <= 3


def test_a_wide_table_has_the_rules_and_the_values_of_its_columns_alone():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((60, 900))).add_prefix("x")
    frame = frame.astype(dict.fromkeys(frame.columns[::7], "float32"))
    frame[["x300", "x500", "x600"]] = np.c_[np.arange(60), np.full(60, np.nan), np.arange(60) % 3]
    frame.loc[:14, "x800"] = -99
    with pytest.warns(Notice, match="left out of the features"):
        model = Preprocessor(missing=-99).fit(frame)
    kept = frame.drop(columns=["x300", "x500"])
    assert list(model.get_feature_names_out()) == list(kept)
    found, is_gap = model.transform(frame), (kept == -99).to_numpy()
    np.testing.assert_array_equal(found[~is_gap], kept.to_numpy()[~is_gap])
    assert found[is_gap].min() >= 0
