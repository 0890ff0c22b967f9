"""A report holds no path or credential, and labels in any script are text that does nothing."""

import html
import sys

import numpy as np
import pandas as pd
import pytest

import dmelm
from dmelm.report.sharing import shareable

from helpers import LOCAL, command

LABELS = ["東京", "القاهرة", "🧬", "\x1b[31mred", r"$\frac{a$", "<b>bold</b>"]
SHOWN = ["東京", "القاهرة", "🧬", r"\x1b[31mred", r"$\frac{a$", "<b>bold</b>"]


@pytest.mark.parametrize(
    ("path", "notice", "expected"),
    [
        ("/home/a b/rows.csv", "read /home/a b/rows.csv twice", "read rows.csv twice"),
        ("/data/rows.csv", "'/other/place/part.h5' is linked", "'part.h5' is linked"),
        (r"C:\Users\a b\rows.csv", r"C:\Users\a b\rows.csv is old", "rows.csv is old"),
        (
            "https://***@host/a/rows.csv?***",
            "https://me:pw@host/a/rows.csv?key=1 is",
            "rows.csv is",
        ),
        ("/data/rows.csv", "no stamp for s3://bucket/private/y.npy", "no stamp for y.npy"),
        ("/rows.csv", "'/raw/X' is in km/h, as %d/%m/%Y", "'/raw/X' is in km/h, as %d/%m/%Y"),
    ],
)
def test_a_notice_names_a_file_alone(path, notice, expected):
    shared = shareable({"input": {"path": path}, "notices": [notice]})
    assert (shared["input"], shared["notices"]) == ({"path": "rows.csv"}, [expected])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["embed", "fit"])
def test_a_report_has_readable_labels_and_no_path(name, tmp_path, rng, recwarn):
    (folder := tmp_path / "private folder").mkdir()
    kinds = np.arange(180) % 6
    table = pd.DataFrame(6 * np.eye(6)[kinds] + rng.standard_normal((180, 6))).add_prefix("x")
    table.assign(kind=np.array(LABELS)[kinds]).to_parquet(folder / "rows.parquet")
    np.save(folder / "times.npy", np.arange(180.0))
    flags = {
        "embed": ("--color-by", "kind", "--keep", folder / "times.npy", "--layout", "isomap"),
        "fit": ("--target", "kind", "--split", f"time:{folder}/times.npy", "--model", "elm"),
    }[name]
    result = command(name, folder / "rows.parquet", *flags, "--out", folder / "run", *LOCAL)
    page = (folder / "run/report.html").read_text("utf-8")
    assert "<h1>rows.parquet</h1>" in page
    assert not any(part in page for part in ("private folder", tmp_path.name, sys.prefix))
    assert all(f"<bdi>{html.escape(label)}</bdi>" in page for label in SHOWN)
    assert "\x1b[31m" not in page + result.stderr + result.stdout
    assert not recwarn.list


def test_plot_shows_any_label_and_writes_nothing_to_the_terminal(rng, capfd, recwarn):
    page = dmelm.plot(rng.standard_normal((60, 2)), color={"東\x1b": rng.uniform(size=60)}).html
    assert r"<bdi>東\x1b</bdi>" in page
    page = dmelm.plot(rng.standard_normal((60, 2)), color=LABELS * 10).html
    assert all(f"<bdi>{html.escape(label)}</bdi>" in page for label in SHOWN)
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])
