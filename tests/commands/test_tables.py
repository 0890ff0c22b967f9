"""Tables as people save them, through the commands."""

import csv
import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

from dmelm import load, read

from helpers import LOCAL, assert_same, refusal, summary_of

seeded = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": [f"{number:03}" for number in range(120)],
        "day": pd.date_range("2020-01-01", periods=120).strftime("%Y-%m-%d"),
        "floor area": seeded.uniform(20, 2000, 120).round(2),
        "age": np.where(seeded.random(120) < 0.1, np.nan, seeded.uniform(0, 9, 120).round(1)),
        "kind": seeded.choice(["flat", "house, old", "farm"], 120),
    }
)
TABLE["price"] = (TABLE["floor area"] / 100 + 5 * (TABLE["kind"] == "farm")).round(2)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
QUICK = ("--model", "elm", "--hidden", 20, "--set", "scale=0.5", "--set", "activation=tanh", *LOCAL)


def saved(**options):
    return TABLE.to_csv(index=False, **{"lineterminator": "\n", **options})


def with_header(change):
    header, _, body = CLEAN.partition("\n")
    return f"{change(header)}\n{body}"


SAVINGS = {
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "runs of spaces": saved(sep=" ", na_rep="?", quoting=csv.QUOTE_NONNUMERIC).replace(
        '" ', '"    '
    ),
    "CRLF": saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    # Amid the data, a row of empty cells is not passed over: it is a row of gaps, so that row i of
    # an output is row i of the sheet. `test_an_empty_row_amid_others_is_a_row` covers that.
    "empty rows": "\n" + CLEAN.replace("\n005", "\n\n  \n005") + ",,,,,\n\n",
    "title": "Sales of 2020\n\n" + CLEAN,
    "padded title": "Sales of 2020,,,,,\nSource: the office,,,,,\n,,,,,\n" + CLEAN,
    "title with commas": "Sales, by the office\n" + CLEAN,
    "Excel's first line": "sep=;\r\n" + saved(sep=";", lineterminator="\r\n"),
    "upper case": with_header(str.upper),
    "spaces in the header": with_header(
        lambda own: " " + own.replace(",", " , ").replace("r a", "r_a")
    ),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last newline": CLEAN.rstrip(),
    "pandas' index": TABLE.to_csv(lineterminator="\n"),
    "other gaps": saved(na_rep="NA"),
}


def predictions(run, path, *flags):
    out = path.with_name("predicted.npy")
    summary_of("apply", run, path, "--out", out, "--overwrite", *flags, *LOCAL)
    return np.load(out)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """A run on the clean file, its summary, and its predictions for that file."""
    folder = tmp_path_factory.mktemp("clean")
    (folder / "sales.csv").write_text(CLEAN)
    run = folder / "run"
    summary = summary_of("fit", folder / "sales.csv", "--target", "price", "--out", run, *QUICK)
    return run, summary, predictions(run, folder / "sales.csv")


def test_a_table_of_only_ids_is_refused_by_the_name_of_its_column(tmp_path):
    TABLE[["id", "price"]].to_csv(path := tmp_path / "ids.csv", index=False)
    message = refusal("fit", path, "--target", "price", "--out", tmp_path / "run", *QUICK)
    assert "no column is left as a feature: 'id' is an id" in message


def test_the_rules_are_learnt_stored_and_shown(clean):
    run, summary, predicted = clean
    assert summary["preparation"]["left_out"] == {"id": "an id"}
    assert list(summary["preparation"]["dates"]) == ["day"]
    assert summary["preparation"]["categories"] == {"kind": ["farm", "flat", "house, old"]}
    assert "left out of the features as an id: 'id'" in summary["notices"]
    assert "3 categories: farm, flat, house, old" in (run / "report.html").read_text("utf-8")
    assert np.abs(predicted - TABLE["price"]).max() < 0.1
    assert_same(predicted, load(run).predict(TABLE[TABLE.columns[::-1]]))


@pytest.mark.parametrize("name", SAVINGS)
def test_every_way_of_saving_gives_the_clean_files_predictions(clean, tmp_path, name):
    path, run = tmp_path / "sales.csv", tmp_path / "run"
    path.write_bytes(SAVINGS[name].encode())
    assert summary_of("fit", path, "--target", "price", "--out", run, *QUICK)["n_rows"] == 120
    assert_same(clean[2], load(run).predict(TABLE))
    assert_same(clean[2], predictions(clean[0], path))


def test_other_table_formats_give_the_same_predictions(clean, tmp_path):
    TABLE.to_parquet(tmp_path / "sales.parquet")
    with pd.ExcelWriter(tmp_path / "sales.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="empty")
        TABLE.to_excel(book, sheet_name="sales", index=False, startrow=2)
    (tmp_path / "sales.tsv.gz").write_bytes(gzip.compress(saved(sep="\t").encode()))
    for name in ("sales.parquet", "sales.xlsx", "sales.tsv.gz"):
        assert_same(clean[2], predictions(clean[0], tmp_path / name))


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (b"a;b\n1,250;1\n2,500;2\n3,125;4\n", "--decimal", ("--decimal", ",")),
        (b"b,1,2\n1,5,2\n2,3,1\n7,3,3\n", "--header or --no-header", ("--header",)),
        (b"a,b\nSite north,made today\n1,2\n3,5\n4,4\n5,1\n", "row 1 .* 'Site north'", ()),
        ("a,b\n1,2\n3,5\n4,1\n".encode("utf-16-be"), "--encoding", ("--encoding", "utf-16-be")),
        ("、,b\n1,2\n3,5\n4,1\n".encode("shift_jis"), "--encoding", ("--encoding", "shift_jis")),
        (b"a,b\n1,2\n3,5\n4,4,4\n5,1\n6,6\n", "Expected 2 columns, got 3", ()),
    ],
)
def test_a_doubt_is_named_with_the_flag_that_settles_it(tmp_path, content, message, flags):
    (tmp_path / "table.csv").write_bytes(content)
    arguments = ("fit", tmp_path / "table.csv", "--target", "b", "--out", tmp_path / "run", *QUICK)
    assert re.search(message, refusal(*arguments))
    if flags:
        assert summary_of(*arguments, *flags)["n_rows"] == 3


@pytest.mark.slow
def test_a_stray_word_far_down_is_named_by_row_column_and_value(tmp_path):
    lines = [f"{row % 7}.5,{row % 11}.25\n" for row in range(1_000_000)]
    lines[899_999] = "3.5,broken\n"
    (tmp_path / "long.csv").write_text("y,depth\n" + "".join(lines))
    message = refusal(
        "fit", tmp_path / "long.csv", "--target", "y", "--out", tmp_path / "run", *QUICK
    )
    assert all(part in message for part in ("'depth'", "row 900,000", "'broken'"))


@pytest.mark.slow
def test_a_million_distinct_labels_are_refused(tmp_path):
    (tmp_path / "ids.csv").write_text("x,y\n" + "".join(f"{n % 9}.5,u{n}\n" for n in range(10**6)))
    arguments = ("fit", tmp_path / "ids.csv", "--target", "y", "--out", tmp_path / "run", *QUICK)
    assert "over 1,000 distinct labels" in refusal(*arguments)


def test_rows_with_no_target_are_counted_and_left_out(tmp_path):
    is_known = np.arange(120) % 5 > 0
    TABLE.assign(price=TABLE["price"].where(is_known, -200)).to_csv(
        tmp_path / "gaps.csv", index=False
    )
    flags = ("--target", "price", "--missing", -200, "--out", tmp_path / "run", *QUICK)
    summary = summary_of("fit", tmp_path / "gaps.csv", *flags)
    assert (summary["n_rows"], summary["n_rows_without_target"]) == (120, 24)
    scored = summary_of("score", tmp_path / "run", tmp_path / "gaps.csv", *LOCAL)
    assert (scored["n_scored_rows"], scored["scores"]["r2"]) == (96, pytest.approx(1, abs=1e-3))


def test_kept_columns_stay_as_written_and_a_new_category_is_no_crash(clean, tmp_path):
    TABLE.assign(kind="castle").drop(columns="price").to_csv(tmp_path / "new.csv", index=False)
    readers = {
        "csv": lambda path: pd.read_csv(path, dtype=str),
        "parquet": pd.read_parquet,
        "zarr": lambda path: xarray.open_zarr(path, consolidated=False),
    }
    for suffix, reader in readers.items():
        out = tmp_path / f"out.{suffix}"
        summary_of(
            "apply", clean[0], tmp_path / "new.csv", "--out", out, "--keep", "id,floor area", *LOCAL
        )
        found = reader(out)
        assert found["id"].to_numpy().tolist() == TABLE["id"].tolist()
        assert found["floor area"].to_numpy().tolist() == list(map(str, TABLE["floor area"]))
        assert np.isfinite(found["prediction"].to_numpy().astype(float)).all()


def test_a_missing_column_and_a_wrong_name_get_the_nearest_right_one(clean, tmp_path):
    TABLE.rename(columns={"kind": "kinds"}).to_csv(path := tmp_path / "new.csv", index=False)
    assert "did you mean 'kinds'?" in refusal(
        "apply", clean[0], path, "--out", tmp_path / "out.csv"
    )
    assert "did you mean 'price'?" in refusal(
        "fit", path, "--target", "prize", "--out", tmp_path / "run"
    )


def test_a_file_with_no_header_may_lack_the_target_but_not_other_columns(tmp_path):
    numbers = TABLE[["price", "floor area", "age"]]
    for count in (1, 2, 3):
        numbers.iloc[:, -count:].to_csv(tmp_path / f"{count}.csv", index=False, header=False)
    summary_of("fit", tmp_path / "3.csv", "--target", 0, "--out", run := tmp_path / "run", *QUICK)
    assert_same(predictions(run, tmp_path / "3.csv"), predictions(run, tmp_path / "2.csv"))
    assert "no header" in refusal("apply", run, tmp_path / "1.csv", "--out", tmp_path / "out.csv")


def test_another_setting_reuses_the_parsed_table(tmp_path):
    (tmp_path / "sales.csv").write_text(CLEAN)
    arguments = (
        "embed",
        tmp_path / "sales.csv",
        "--layout",
        "ltsa",
        "--color-by",
        "kind",
        "--overwrite",
        "--out",
        tmp_path / "run",
        *LOCAL,
    )
    summary_of(*arguments)
    summary = summary_of(*arguments, "--standardize")
    assert summary["timings"]["parse"]["reused"] == 1
    assert list(summary["preparation"]["numbers"]) == ["floor area", "age", "price"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A run on a table whose names and labels are code, and its predictions as CSV."""
    folder, name = tmp_path_factory.mktemp("hostile"), "<script>alert(1)</script>"
    labels = np.where(TABLE["floor area"] > 1000, "=1+1", "<img src=x onerror=alert(2)>")
    table = pd.DataFrame({name: TABLE["floor area"], "=2+2": "@SUM(1)", "label": labels})
    table.to_csv(path := folder / "table.csv", index=False)
    summary_of("fit", path, "--target", "label", "--out", folder / "run", *QUICK)
    summary_of("apply", folder / "run", path, "--keep", "=2+2", "--out", folder / "out.csv", *LOCAL)
    return folder


def test_a_spreadsheet_gets_no_formula(hostile):
    cells = {cell for row in csv.reader((hostile / "out.csv").open()) for cell in row}
    assert {"'=1+1", "'=2+2", "'@SUM(1)"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_names_as_text(hostile, tmp_path):
    flags = ("--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom")
    page = (hostile / "run/report.html").as_uri()
    browser = ["chromium", *flags, f"--user-data-dir={tmp_path}", page]
    parsed = subprocess.run(browser, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<td>&lt;script&gt;alert(1)&lt;/script&gt;</td>" in parsed
    assert not re.search("<script|<img src=.?x", parsed)


@pytest.mark.slow
@pytest.mark.skipif("DMELM_DATA" not in os.environ, reason="set DMELM_DATA")
@pytest.mark.parametrize(
    ("name", "n_rows", "targets", "flags"),
    [
        ("winequality-red.csv", 1599, ["quality"], ()),
        ("AirQualityUCI.csv", 9357, ["CO(GT)"], ("--missing", -200)),
        ("abalone.csv", 4177, ["8"], ()),
        ("airfoil_self_noise.dat", 1503, ["5"], ()),
        ("auto-mpg.data", 398, ["0"], ()),
        ("auto_imports.csv", 201, ["25"], ()),
        ("ENB2012_data.xlsx", 768, ["Carga de calor", "Carga de resfriamento"], ()),
    ],
)
def test_public_files_as_downloaded(tmp_path, name, n_rows, targets, flags):
    path = Path(os.environ["DMELM_DATA"]) / "raw" / name
    named = [part for target in targets for part in ("--target", target)]
    summary = summary_of(
        "fit", path, *named, *flags, "--hidden", 100, "--out", tmp_path / "run", *LOCAL
    )
    assert summary["n_rows"] == n_rows
    frame = read(path, missing=-200).compute().dropna(subset=targets)
    truth = frame[targets].to_numpy()
    errors = load(tmp_path / "run").predict(frame).reshape(truth.shape) - truth
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.9 * truth.std(axis=0)).all()


@pytest.mark.parametrize("last", ["Total,,190,380", "total,a,20,40"])
def test_a_row_of_totals_is_refused_and_labels_that_look_alike_are_named(tmp_path, last):
    rows = [f"row {n},{'aAb'[n % 3]},{n},{2 * n}" for n in range(20)]
    (path := tmp_path / "t.csv").write_text("\n".join(["name,kind,x,y", *rows, last, ""]))
    fit = ("fit", path, "--target", "y", "--hidden", 5, "--out", tmp_path / "run", *LOCAL)
    if "190" in last:
        assert "totals of the others" in refusal(*fit)
    else:
        assert "'kind' has look-alike labels, kept apart: 'A', 'a'" in summary_of(*fit)["notices"]
