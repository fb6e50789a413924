import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.data import table as table_module
from cibp_jax.data.columns import read_numbers
from cibp_jax.data.table import find_column, read_table, write_csv
from cibp_jax.errors import UserError

CLEAN = "id,site,age,volume\n007,Zürich,41.5,1200\n07,Oslo,,1350\n7,Oslo,63.25,990\n"
EXPECTED = pd.DataFrame(
    {"id": ["007", "07", "7"], "site": ["Zürich", "Oslo", "Oslo"], "age": [41.5, np.nan, 63.25]}
    | {"volume": [1200, 1350, 990]}
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200").replace("1350", "1.350"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1350", '"1,350"'),
    "byte order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n07", "\n\n,,,\n07") + ",,,\n\n",
    "title": "Cohort B\nExported on Monday, by the lab\n\n" + CLEAN,
    "padded title": "Cohort B,,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "missing as a word": CLEAN.replace(",,", ",N/A,"),
}


def read_text(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return read_table(tmp_path / "table.csv")


def assert_expected(table):
    pd.testing.assert_frame_equal(table, EXPECTED, check_dtype=False)


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_of_saving_a_csv_give_one_table(tmp_path, text):
    assert_expected(read_text(tmp_path, text))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
def test_other_formats_give_the_same_table(tmp_path, name):
    write = {"xlsx": EXPECTED.to_excel, "parquet": EXPECTED.to_parquet, "gz": EXPECTED.to_csv}[name.split(".")[-1]]
    write(tmp_path / name, index=False)
    assert_expected(read_table(tmp_path / name))


def test_skipped_lines_are_reported(tmp_path):
    notes = read_text(tmp_path, "Cohort B\n" + CLEAN + ",,,\n").attrs["notes"]
    assert notes == ("Skipped 1 line(s) above the header of table.csv.", "Skipped 1 empty row(s) of table.csv.")


def test_workbook_with_a_title_formatted_ids_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Cohort B"], [], ["id", "age"], [7, 41.5], [12, 50]):
        book.active.append(row)
    book.active["A4"].number_format = book.active["A5"].number_format = "000"
    other = book.create_sheet("other")
    other.append(["x"])
    other.append([1])
    book.create_sheet("cover", 0).append(["Exported on Monday"])
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert table.to_dict("list") == {"id": ["007", "012"], "age": [41.5, 50]}
    assert "t.xlsx:SHEET" in table.attrs["notes"][0]
    assert read_table(f"{tmp_path}/t.xlsx:other").to_dict("list") == {"x": [1]}


def test_spellings_and_long_ids_survive(tmp_path):
    table = read_text(tmp_path, "ok,drug,id\nTRUE,None,12345678901234567891\nFALSE,NA,12345678901234567892\nTRUE,b,\n")
    assert table["ok"].tolist() == ["TRUE", "FALSE", "TRUE"]
    assert table["drug"].tolist() == ["None", "NA", "b"]
    assert table["id"].tolist()[:2] == ["12345678901234567891", "12345678901234567892"]


@pytest.mark.parametrize("text", ["a;b\nx;1,234\ny;2,345\n", "a;b\nx;1.234\ny;2.345\n", 'a,b\nx,"1,234"\ny,7\n'])
def test_an_ambiguous_number_is_not_guessed(tmp_path, text):
    with pytest.raises(UserError, match=r"'b' has '1[.,]234' in row 1"):
        read_numbers(read_text(tmp_path, text)["b"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n", "has no rows"),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8", "Line 4 .* has 2 cells, but the header has 3"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* has 3 cells"),
        (b"a,b\n1,2,3\n4,5,6\n7,8,9\n", "Line 2 .* has 3 cells"),
        (b'a,b\n1,"2\n3,4\n', "quote left open"),
        (b"a,a\n1,2\n", "more than one column named 'a'"),
        (b"a,b\n1,2\na,b\n3,4\n", "repeats its header in row 2"),
        ("a,b\nZürich,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_broken_files_are_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.pkl", "t.csv.gz"])
def test_truncated_or_foreign_files_are_named(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode())[:30])
    with pytest.raises(UserError, match=name):
        read_table(tmp_path / name)


def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(table_module, "MAX_TABLE_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        read_text(tmp_path, CLEAN)


def test_a_dataframe_keeps_its_named_index_and_is_not_changed():
    frame = EXPECTED.set_index("id").rename(columns={"site": " site "})
    before = frame.copy()
    assert_expected(read_table(frame))
    pd.testing.assert_frame_equal(frame, before)


def test_columns_are_found_in_any_case_and_misspellings_get_a_suggestion():
    assert find_column(EXPECTED, "Site") == "site"
    with pytest.raises(UserError, match="Did you mean 'volume'"):
        find_column(EXPECTED, "volme", "--label")


def test_written_text_cannot_become_a_formula(tmp_path):
    write_csv(pd.DataFrame({"=h": ["=1+1", "@x", "-2.5", "007", "+", "a,b"], "n": -1.5}), tmp_path / "new" / "out.csv")
    written = pd.read_csv(tmp_path / "new" / "out.csv", dtype=str)
    assert written.to_dict("list") == {"'=h": ["'=1+1", "'@x", "-2.5", "007", "+", "a,b"], "n": ["-1.5"] * 6}
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out.csv"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    values=st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8),
    word=st.text('ab ,;"\t\né', max_size=6),
    dialect=st.sampled_from([(",", "."), ("\t", "."), (";", ","), (";", "."), ("\t", ",")]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, values, word, dialect):
    frame = pd.DataFrame({"word": f"x{word}x", "value": [*values, 0.5]})
    path = tmp_path_factory.mktemp("table") / "t.csv"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    pd.testing.assert_frame_equal(read_table(path), frame, check_dtype=False, rtol=1e-12, atol=1e-15)
