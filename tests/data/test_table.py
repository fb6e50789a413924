import gzip
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.data.cells import parse_dates
from cibp_jax.data.columns import read_numbers
from cibp_jax.data.readers import layout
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
    "spaces alone": CLEAN.replace(",,", ",NA,").replace(",", "  "),
    "commented header": "# Cohort B\n# " + CLEAN,
    "a column twice": "".join(f"{line},{line.split(',')[1]}\n" for line in CLEAN.splitlines()),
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
        (b"a,b\n1,2\na,b\n3,4\n", "repeats its header in row 2"),
        (b"a,b\n\x81\x8d,1\n", "not UTF-8"),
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
    monkeypatch.setattr(layout, "MAX_TABLE_BYTES", 10)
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_is_decoded_however_short_or_odd(tmp_path, encoding):
    for word in ("Zürich", "âgé", "é", "µm³", "Ñ", "€5", "°C", "O’Neil", "Šš", "ÄÖÜß", "±", "plain"):
        for rows in ([word], [word] * 400, ["x"] * 3000 + [word] + ["x"] * 3011):
            (tmp_path / "t.csv").write_bytes("".join(f"{cell},1\r\n" for cell in ["a", *rows]).encode(encoding))
            assert read_table(tmp_path / "t.csv")["a"].tolist() == rows


@pytest.mark.parametrize("separator", " \t,")
def test_the_row_names_of_r_do_not_shift_the_columns(tmp_path, separator):
    text = '"site" "age"\n"3" "Oslo" 41.5\n"9" "Rome" NA\n'.replace(" ", separator)
    expected = pd.DataFrame({"Unnamed: 0": [3, 9], "site": ["Oslo", "Rome"], "age": [41.5, np.nan]})
    pd.testing.assert_frame_equal(read_text(tmp_path, text), expected, check_dtype=False)


@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize("header", ["", "a", "a,b,c", "a b c", "made today\na,b,c"])
def test_what_numpy_saves_keeps_every_row(tmp_path, delimiter, header):
    values = np.array([[0, 0, 0], [1.5, -2, 3], [4, 5, 6.25]])[:, : 1 if header == "a" else 3]
    np.savetxt(tmp_path / "t.txt", values, delimiter=delimiter, header=header)
    table = read_table(tmp_path / "t.txt")
    np.testing.assert_array_equal(table, values)
    assert "".join(table.columns) == ("abc" if header else "012")[: values.shape[1]]


def test_columns_of_one_name_are_refused_only_when_used(tmp_path):
    table = read_text(tmp_path, "note,y,note\na,1,b\nc,2,d\n")
    assert table[find_column(table, "note (2)")].tolist() == ["b", "d"]
    with pytest.raises(UserError, match="more than one column named 'note'"):
        find_column(table, "note")


def test_codes_stay_apart_and_amounts_do_not(tmp_path):
    table = read_text(tmp_path, "code,dose,y\n1.1,1.5,1\n1.10,1.50,1.0\n1.2,2.0,0\n")
    assert table.to_dict("list") == {"code": ["1.1", "1.10", "1.2"], "dose": [1.5, 1.5, 2], "y": [1, 1, 0]}


def test_codes_may_include_whole_numbers(tmp_path):
    assert read_text(tmp_path, "code\n" + "1\n1.1\n1.10\n2.0\n" * 2)["code"].nunique() == 4


def test_one_column_from_r_and_a_comment_above_a_header_with_a_year(tmp_path):
    assert read_text(tmp_path, '"score"\n"1" 0.5\n"2" 0.7\n')["score"].tolist() == [0.5, 0.7]
    assert read_text(tmp_path, "# exported today\nid,2019\nA,2\nB,3\n").columns.tolist() == ["id", "2019"]


def test_the_decimal_comma_is_proven_by_numbers_and_not_by_a_list(tmp_path):
    assert read_text(tmp_path, "a\tb\n1.200\t1,5\n1.350\t2,25\n990\t7,5\n")["a"].tolist() == [1200, 1350, 990]
    assert read_text(tmp_path, "a\tb\n1.201\t1,2\nNA\t1,3\n2.305\t2,3\n")["a"][0] == 1.201
    pd.DataFrame({"a": [1.201, "NA", 2.305], "b": ["1,2", "1,3", "2,3"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read_table(tmp_path / "t.xlsx")["a"][0] == 1.201


@pytest.mark.parametrize("stored", [b"<v/>", b"<v>0</v>"])
def test_a_formula_with_no_stored_value_is_named_when_used(tmp_path, stored):
    pd.DataFrame({"y": [0, 1], "age": [30, "=2*20"]}).to_excel(tmp_path / "first.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "first.xlsx") as first, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as second:
        for name in first.namelist():
            second.writestr(name, re.sub(rb"(?<=</f>)(<v ?/>|<v></v>)", stored, first.read(name)))
    table = read_table(tmp_path / "t.xlsx")
    assert table[find_column(table, "y")].tolist() == [0, 1]
    with pytest.raises(UserError, match="'age' has a formula with no stored value in row 2"):
        find_column(table, "age")


def test_an_xls_workbook_and_text_that_is_named_like_one(tmp_path):
    table = read_table(Path(__file__).with_name("cohort.xls"))
    assert_expected(table.drop(columns="seen"))
    assert table["seen"][0].startswith("2021-03-14")
    (tmp_path / "t.xls").write_text(SAME_TABLE["tabs"], encoding="utf-16")
    assert_expected(read_table(tmp_path / "t.xls"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz", "t.csv.xz"])
def test_the_size_limit_holds_after_unpacking(tmp_path, monkeypatch, name):
    frame = pd.DataFrame({"text": [f"{'x' * 5000}{row}" for row in range(20)]})
    {"xlsx": frame.to_excel, "parquet": frame.to_parquet}.get(name[2:], frame.to_csv)(tmp_path / name)
    monkeypatch.setattr(layout, "MAX_TABLE_BYTES", 50_000)
    assert (tmp_path / name).stat().st_size < 50_000
    with pytest.raises(UserError, match="over the limit"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%B %d, %Y", "%m/%d/%Y %I:%M %p"])
def test_dates_with_one_reading(form):
    dates = pd.date_range("2021-03-01 13:30" if "%p" in form else "2021-03-01", periods=20, freq="9D", tz="UTC")
    parsed = parse_dates([*dates.strftime(form), "NA"])
    assert parsed[:-1].tolist() == dates.tolist() and parsed.isna()[-1]


@pytest.mark.parametrize("words", [["01/02/2024", "03/04/2024"], ["25/02/45", "26/02/81"]])
def test_dates_with_two_readings(words):
    assert parse_dates(words) is None


def test_ledger_negatives_and_full_width_digits_are_numbers_and_grades_are_not(tmp_path):
    table = read_text(tmp_path, "a,grade\n(1.25),(1)\n2.5-,2-\n２１．７,3\n")
    assert table.to_dict("list") == {"a": [-1.25, -2.5, 21.7], "grade": ["(1)", "2-", "3"]}


def test_arrow_columns_and_durations_are_plain_numbers():
    frame = pd.DataFrame({"a": [0.5, None, 2], "n": [1, 2, 3], "stay": pd.to_timedelta([12, None, 48], unit="h")})
    given = frame.convert_dtypes(dtype_backend="pyarrow").set_axis([7, 7, 5])
    pd.testing.assert_frame_equal(read_table(given), frame.assign(stay=frame.a))
    assert isinstance(given.a.dtype, pd.ArrowDtype)


@pytest.mark.parametrize("end", ["\x1a", "# made today\n"])
def test_an_end_mark_or_a_closing_comment_is_no_row(tmp_path, end):
    assert read_text(tmp_path, f"a,b\n1,2\n3,4\n{end}").to_numpy().tolist() == [[1, 2], [3, 4]]


def test_whole_numbers_that_repeat_are_no_header(tmp_path):
    assert read_text(tmp_path, "0 2 0\n1 1 2\n").to_numpy().tolist() == [[0, 2, 0], [1, 1, 2]]
