"""Files as people save them give the clean file's result. All rows are synthetic."""

import gzip

import polars as pl
import pytest
from xlsxwriter import Workbook

import clframe
from clframe import DataError
from tests.helpers import assert_same

ROWS = pl.DataFrame(
    {
        "région": ["Zürich", "Genève", "Zürich", "Genève"],
        "shop": ["007", "7", "07", "7"],
        "y_true": [1, 0, 1, 0],
        "y_score": [0.9, 0.25, 0.4, 0.5],
    }
)
CLEAN = ROWS.write_csv()
SEMICOLONS = ROWS.write_csv(separator=";", decimal_comma=True)
SAVED = {
    "clean.csv": CLEAN.encode(),
    "semicolons.csv": SEMICOLONS.encode("cp1252"),
    "tabs.tsv": ROWS.write_csv(separator="\t").encode("utf-16"),
    "mark.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "title.csv": f"Scores, by shop\n\n{CLEAN}".encode(),
    "padded title.csv": f"Scores;;;\n;;;\n{SEMICOLONS};;;\n".encode(),
    "empty rows.csv": CLEAN.replace("\n", "\n\n").encode(),
    "header.csv": CLEAN.replace("région,shop,y_true", " Région ,SHOP, Y_True").encode(),
    "small.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": ROWS.write_ndjson().encode(),
}
OPTIONS = {"y_true": "y_true", "cluster": ["région", "shop"]}


@pytest.mark.parametrize("name", [*SAVED, "book.xlsx", "rows.parquet"])
def test_a_file_as_it_is_saved(tmp_path, name):
    path = tmp_path / name
    if name in SAVED:
        path.write_bytes(SAVED[name])
    elif name.endswith("xlsx"):
        ROWS.write_excel(path, position="B3")
    else:
        ROWS.write_parquet(path)
    table = clframe.evaluate(path, **OPTIONS).report(by=["région", "shop"])
    assert isinstance(table, pl.LazyFrame) == name.endswith("parquet")
    assert_same(table.lazy().collect(), ROWS.clf(**OPTIONS).report(by=["région", "shop"]))


def test_a_glob_and_nested_lines(tmp_path):
    for i, part in enumerate(ROWS.iter_slices(2)):
        part.select("y_true", answer=pl.struct("y_score")).write_ndjson(tmp_path / f"{i}.jsonl")
    assert_same(
        clframe.evaluate(tmp_path / "*.jsonl", y_score="answer.y_score").report(), ROWS.clf.report()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Bern,1,1\n", "row 6 has 3 fields"),
        (CLEAN.replace("0.25", "0,25"), "row 3 has 5 fields"),
        (CLEAN.replace("shop", "y_true"), "'y_true' twice"),
        ("", "empty"),
        ("y_true,y_score\n", "no rows"),
        ('y_true,y_score,note\n1,0.9,a\n0,0.1,"cut\n1,0.1,b\n', "not closed, by row 3"),
    ],
)
def test_a_broken_file(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text, "utf-8")
    with pytest.raises(DataError, match=message):
        clframe.evaluate(tmp_path / "rows.csv")


def test_files_with_other_columns(tmp_path):
    ROWS.write_csv(tmp_path / "a.csv")
    ROWS.drop("y_true").write_csv(tmp_path / "b.csv")
    with pytest.raises(DataError, match="differ in the columns 'y_true'"):
        clframe.evaluate(tmp_path / "*.csv")


def test_a_hidden_sheet_is_passed_over(tmp_path):
    with Workbook(tmp_path / "book.xlsx") as book:
        ROWS.head(1).write_excel(book, "old")
        ROWS.write_excel(book, "new")
        book.get_worksheet_by_name("new").activate()
        book.get_worksheet_by_name("old").hide()
    assert clframe.evaluate(tmp_path / "book.xlsx").report()["n"].item() == 4
