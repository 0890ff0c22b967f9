"""Tables that are easy to misread, through `read`."""

import datetime
import json
import uuid
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from dmelm import read
from dmelm.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TABLE = pd.DataFrame({"town": ["Orléans", "Köln €"] * 3, "size": np.arange(6) + 0.5, "n": 1.0})
CSV = TABLE.to_csv(index=False)


def columns(path, **options):
    frame = read(path, **options).compute()
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def from_text(folder, text, name="t.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return columns(folder / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        "Sales, 2024\n\n" + CSV,
        "Sales, 2024\n" + CSV,
        "Sales, north, 2024\n\n" + CSV,
        "Sales, by town, north\n\n" + CSV,
        "Sales,2024,\n,,\n" + CSV,
        CSV.encode("cp1252"),
        CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CSV.encode("utf-16-be"),
    ],
)
def test_titles_and_excels_encodings(tmp_path, content):
    assert from_text(tmp_path, content) == TABLE.to_dict("list")


def test_bytes_far_down_that_do_not_decode_name_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr("dmelm.storage.inputs.text_files.MAX_LINE_CHARACTERS", 100)
    content = ("a,b\n" + "x,1\n" * 5000 + "é,2\n").encode("cp1252")
    with pytest.raises(InputError, match="--encoding"):
        from_text(tmp_path, content)
    assert from_text(tmp_path, content, encoding="cp1252")["a"][-1] == "é"


def test_a_folder_takes_every_table_and_names_the_rest(tmp_path):
    for name in ("1.csv", "2.csv.bz2", "3.csv.zip", "4.txt", "5.csv.xz", "6.csv.gz"):
        TABLE.to_csv(tmp_path / name, index=False)
    with pa.output_stream(tmp_path / "7.csv.zst") as stream:
        stream.write(CSV.encode())
    (tmp_path / "README.txt").write_text("Sales by town.\nAsk the office.\n")
    for name in ("1.csv.gz", "all.zip"):
        TABLE.to_csv(tmp_path / name, index=False)
    with pytest.warns(
        UserWarning, match=r"passed over the files 1\.csv\.gz, all\.zip, README\.txt$"
    ):
        assert columns(tmp_path) == pd.concat([TABLE] * 7).to_dict("list")
    assert columns(tmp_path / "all.zip") == TABLE.to_dict("list")


def test_a_title_above_a_table_of_words(tmp_path):
    found = from_text(tmp_path, "Sales, 2024\n\na,b,c\nx,y,z\nu,v,w\n")
    assert found == {"a": ["x", "u"], "b": ["y", "v"], "c": ["z", "w"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["x" * 200_000, "y"], None),
        (["113803", "A/5 21171", "373450", "330877"] * 3, None),
        (["100", "200", "300", "X10"] * 3, None),
        (["7"] * 1100 + ["north", "south"] * 100, None),
        (["7"] * 1100 + ["007"], None),
        ([""] * 1100 + ["word"], [None] * 1100 + ["word"]),
        ([""] * 1100 + ["2.5"], [None] * 1100 + [2.5]),
        (["$4959.11", "$2.00", "#DIV/0!"], [4959.11, 2, None]),
    ],
)
def test_a_columns_type_follows_from_all_its_cells(tmp_path, cells, expected):
    text = "n,c\n" + "".join(f"1.5,{cell}\n" for cell in cells)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        assert from_text(tmp_path, text)["c"] == (expected or cells)
    is_mixed = len({cell.isdecimal() for cell in cells}) == 2
    assert ("'c' mixes numbers and words" in str([own.message for own in caught])) == is_mixed


@pytest.mark.parametrize(
    "cells",
    [
        ["7"] * 1100 + ["oops"],
        ["7", "8", "unknown"] * 9,
        ["1.5", "2.5", "<0.1"] * 9,
        ["$5", "$6", "€7"],
    ],
)
def test_a_stray_word_among_numbers_is_refused(tmp_path, cells):
    with pytest.raises(InputError, match=rf"t\.csv: column 'c' holds numbers.*'{cells[-1]}'"):
        from_text(tmp_path, "n,c\n" + "".join(f"1.5,{cell}\n" for cell in cells))


def test_an_empty_row_amid_others_is_a_row(tmp_path):
    with pytest.warns(UserWarning, match="empty rows, such as row 2"):
        found = from_text(tmp_path, "a,b\n1,2\n,\n\n3,4\n,\n,\n")
    assert found == {"a": [1, None, 3], "b": [2, None, 4]}


@pytest.mark.parametrize("n_before", [2, 1100])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (['"Weird Al', "b", '12"', '"a ""b"""'], ['"Weird Al', "b", '12"', 'a "b"']),
        (['"two\nlines"', '"a\tb"'], ["two\nlines", "a\tb"]),
    ],
)
def test_quotes_between_tabs(tmp_path, n_before, written, expected):
    text = "n\tc\n" + "".join(f"1\t{cell}\n" for cell in ["a"] * n_before + written)
    assert from_text(tmp_path, text, "t.tsv")["c"] == ["a"] * n_before + expected


def test_a_quote_that_swallows_rows_is_told(tmp_path):
    with pytest.warns(UserWarning, match="quoted cell in row 4 holds lines that look like rows"):
        from_text(tmp_path, 'n,c\n1,a\n2,a\n3,a\n4,"open\n5,b\n6,c\n')


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_partition_folders_are_columns_and_hives_null_is_a_gap(tmp_path, suffix):
    for site in ("NY%2F1", "__HIVE_DEFAULT_PARTITION__"):
        (folder := tmp_path / f"year=2020/month=01/site={site}").mkdir(parents=True)
        getattr(TABLE[:1], f"to_{suffix}")(folder / f"part.{suffix}", index=False)
    found = columns(tmp_path)
    assert [found[key] for key in ("year", "month")] == [[2020] * 2, ["01"] * 2]
    assert set(found["site"]) == {"NY/1", None}


def test_parquet_parts_may_differ_in_types_columns_and_suffixes(tmp_path):
    ids = [uuid.UUID(int=number) for number in range(2)]
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(1, 2, 2))
    parts = {
        "000": {"kind": pa.array(["a"]).dictionary_encode(), "x": [1]},
        "001.parquet.gzip": {"x": [1.5], "kind": ["NA"], "added": [3], "t": tensors},
    }
    for (name, cells), key in zip(parts.items(), ids, strict=True):
        table = pa.table(cells | {"key": pa.array([key.bytes], pa.uuid())})
        table = table.append_column("hash", pa.array([b"\xff\x00"], pa.binary(2)))
        with parquet.ParquetWriter(tmp_path / name, table.schema) as writer:
            writer.write_table(table[:0])
            writer.write_table(table)
    found = read(tmp_path).compute()
    assert (list(found["kind"]), list(found["x"])) == (["a", "NA"], [1, 1.5])
    assert (list(found["key"]), list(found["t"][1])) == (list(map(str, ids)), [0, 1, 2, 3])
    assert list(found["hash"]) == ["ff00"] * 2
    np.testing.assert_array_equal(found["added"], [np.nan, 3])
    pd.DataFrame({"x": [1], "other": [2]}).to_parquet(tmp_path / "002")
    with pytest.raises(InputError, match="differ in their columns"):
        read(tmp_path)


def test_a_delta_table_is_read_only_if_it_never_removed_a_file(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    for version, action in enumerate(["add", "remove"]):
        TABLE.to_parquet(tmp_path / f"part-{version}.parquet")
        log = [{"add": {"path": f"part-{version}.parquet"}}, {action: {"path": "part-0.parquet"}}]
        (tmp_path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, log)))
        if action == "add":
            assert columns(tmp_path) == TABLE.to_dict("list")
    with pytest.raises(InputError, match="Delta Lake"):
        read(tmp_path)


def workbook(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.create_sheet("lists").append(["hidden", 1])
    book["lists"].sheet_state = "hidden"
    book.create_sheet("Read me").append(["Sales by day."])
    book.save(path)
    return path


@pytest.mark.parametrize("notes", [{}, {"E1": "Note", "E2": "in euros"}, {"D5": "checked"}])
def test_a_workbooks_types_are_kept_and_notes_passed_over(tmp_path, notes):
    days = [datetime.date(2024, 1, day) for day in range(1, 13)]
    rows = [["x", "day", "n"], *zip([1.125, "1,5"] * 6, days, range(12), strict=True)]
    found = columns(workbook(tmp_path / "t.xlsm", rows, **notes))
    assert found == {"x": [1.125, 1.5] * 6, "day": days, "n": list(range(12))}


@pytest.mark.parametrize("n_titles", [1, 2, 5])
def test_title_lines_above_a_column_of_text_are_passed_over(tmp_path, n_titles):
    titles = [[f"Exported by branch {line}"] for line in range(n_titles)]
    rows = [*titles, ["city", "x", "n"], *[["Oslo", 0.5, n] for n in range(12)]]
    found = columns(workbook(tmp_path / "t.xlsx", rows))
    assert found == {"city": ["Oslo"] * 12, "x": [0.5] * 12, "n": list(range(12))}


def test_formulas_that_were_never_calculated_are_refused(tmp_path):
    workbook(tmp_path / "none.xlsx", [["a", "b"], [1, "=A2*2"]])
    for name, value in {"zero": 0, "known": 2}.items():
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["a", 1])
            sheet.write(0, 1, "b")
            sheet.write_formula("B2", "=A2*2", value=value)
    for name in ("none", "zero"):
        with pytest.raises(InputError, match="no stored value, such as that in B2"):
            read(tmp_path / f"{name}.xlsx")
    assert columns(tmp_path / "known.xlsx") == {"a": [1], "b": [2]}
