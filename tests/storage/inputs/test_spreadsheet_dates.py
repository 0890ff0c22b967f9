"""A spreadsheet stores a date as a count of days, and only the cell's format marks it."""

import datetime

import pytest
import xlsxwriter

from dmelm import read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("pattern", ["dd.mm.yyyy", "[$-409]mmmm d, yyyy;@", 14])
@pytest.mark.parametrize(("is_1904", "serial"), [(False, 45321), (True, 43859)])
def test_a_number_in_a_date_format_is_a_date(tmp_path, pattern, is_1904, serial):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"date_1904": is_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["date", "n"])
        sheet.write_column(1, 0, [serial, serial + 2], book.add_format({"num_format": pattern}))
        sheet.write_column(1, 1, [1, 2])
    expected = [datetime.date(2024, 1, 30), datetime.date(2024, 2, 1)]
    assert read(tmp_path / "t.xlsx").date.compute().tolist() == expected


def test_bare_counts_of_days_are_pointed_out_where_the_name_suggests_dates(tmp_path):
    (tmp_path / "t.csv").write_text("orderDate,updates,day\n45321,45321,3\n45323,45323,4\n")
    with pytest.warns(UserWarning, match="'orderDate' is read as numbers") as caught:
        read(tmp_path / "t.csv")
    assert len(caught) == 1
