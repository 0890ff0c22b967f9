"""The types that a map finds in its columns, and the order of their classes."""

import numpy as np
import pandas as pd
import pytest

from dmelm.jobs import settings
from dmelm.jobs.inputs import open_input
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.report.map_columns import ColumnSpelling, map_column


def typed(texts, has_classes=False, **written):
    values = np.array(texts, object)
    sizes = pd.Series(values, dtype=object).value_counts().sort_index() if has_classes else None
    return map_column("x", values, sizes, ColumnSpelling(**written))


@pytest.mark.parametrize(
    ("texts", "written", "expected"),
    [
        (["1.5", "", "NA", "-2e3"], {}, [1.5, np.nan, np.nan, -2000]),
        (["1,5", "1.000,25"], {"spelling": Spelling(decimal=",")}, [1.5, 1000.25]),
        (["1970-01-02", ""], {}, [86_400, np.nan]),
        (["13.01.1970", "02.01.1970"], {}, [12 * 86_400, 86_400]),
        (["03/01/1970", "02/03/1970"], {"date_format": "%d/%m/%Y"}, [2 * 86_400, 60 * 86_400]),
    ],
)
def test_text_that_holds_numbers_or_dates_goes_on_a_scale(texts, written, expected):
    for has_classes in (False, True):
        column = typed(texts, has_classes, **written)
        np.testing.assert_array_equal(column.numbers, expected)
        assert column.prefers_scale


@pytest.mark.parametrize("texts", [["007", "008"], ["03/01/1970", "02/03/1970"], ["a\udc80"], [""]])
def test_codes_words_and_dates_in_doubt_stay_text(texts):
    assert (typed(texts).can_color, typed(texts).texts) == (False, texts)


def test_classes_are_listed_by_value_and_rows_keep_their_labels():
    for texts in (["-10", "-2", "3", "20"], ["type 2", "type 10"], ["9 Dec 2020", "1 Jan 2021"]):
        classes = typed(texts[::-1], has_classes=True).classes
        assert classes.labels == texts
        assert [classes.labels[code] for code in classes.codes] == texts[::-1]


@pytest.mark.parametrize("is_ordered", [True, False])
def test_the_order_of_an_anndata_categorical_is_read(tmp_path, is_ordered):
    anndata = pytest.importorskip("anndata")
    stage = pd.Categorical(["late", "early", "mid"], ["early", "mid", "late"], is_ordered)
    obs = pd.DataFrame({"stage": stage}, index=list("abc"))
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(np.eye(3), obs).write_h5ad(tmp_path / "cells.h5ad")
    source = open_input(settings.Input(path=str(tmp_path / "cells.h5ad")))
    order = source.column(source.find("--keep", "stage")).order
    assert order == (("early", "mid", "late") if is_ordered else ())
